/* Statuses as exceptions, and checked conversions of arguments. */
#include "native.h"

static PyObject *error_for_status;

PyObject *ebb_py_raise(ebb_status status)
{
    /* A signal handler has raised its own. */
    if (PyErr_Occurred())
        return NULL;

    const char *text = ebb_last_error();
    PyObject *error =
        PyObject_CallFunction(error_for_status, "sN", ebb_status_name(status),
                              PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
    return NULL;
}

PyObject *ebb_py_result(ebb_status status)
{
    if (status != EBB_OK || PyErr_Occurred())
        return ebb_py_raise(status);
    Py_RETURN_NONE;
}

int ebb_py_to_size(PyObject *number, void *size)
{
    PyObject *index = PyNumber_Index(number);
    if (!index)
        return 0;
    size_t value = PyLong_AsSize_t(index);
    Py_DECREF(index);
    if (value == (size_t)-1 && PyErr_Occurred()) {
        PyErr_Format(PyExc_ValueError, "%R is negative or does not fit in 64 bits", number);
        return 0;
    }
    *(size_t *)size = value;
    return 1;
}

int ebb_py_to_pointer(PyObject *number, void *pointer)
{
    size_t address;

    if (!ebb_py_to_size(number, &address))
        return 0;
    *(void **)pointer = (void *)address;
    return 1;
}

int ebb_py_add_errors(PyObject *module)
{
    PyObject *errors = PyImport_ImportModule("ebballoc._errors");
    if (!errors)
        return -1;
    error_for_status = PyObject_GetAttrString(errors, "for_status");
    Py_DECREF(errors);
    return error_for_status ? 0 : -1;
}

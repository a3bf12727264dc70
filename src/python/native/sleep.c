/* Tags, sleep and wake. */
#include "native.h"

#include <ebballoc/sleep.h>

/* Here None means every device. */
static int to_pool_or_all(PyObject *device, void *pool)
{
    *(ebb_pool **)pool = NULL;
    return device == Py_None || ebb_py_to_pool(device, pool);
}

static PyObject *set_tag(PyObject *module, PyObject *args)
{
    ebb_status status;
    const char *tag;

    if (!PyArg_ParseTuple(args, "z", &tag))
        return NULL;
    EBB_PY_BLOCKING(status = ebb_set_tag(NULL, tag));
    return ebb_py_result(status);
}

static PyObject *call_on_tag(PyObject *args, ebb_status (*call)(ebb_pool *, const char *, uint64_t),
                             uint64_t flag)
{
    ebb_status status;
    const char *tag;
    ebb_pool *pool;
    int flagged;

    if (!PyArg_ParseTuple(args, "O&sp", to_pool_or_all, &pool, &tag, &flagged))
        return NULL;
    EBB_PY_BLOCKING(status = call(pool, tag, flagged ? flag : 0));
    return ebb_py_result(status);
}

static PyObject *sleep_tag(PyObject *module, PyObject *args)
{
    return call_on_tag(args, ebb_sleep, EBB_SLEEP_DISCARD);
}

static PyObject *wake_tag(PyObject *module, PyObject *args)
{
    return call_on_tag(args, ebb_wake, EBB_WAKE_KEEP_HOST);
}

static PyObject *describe_tag(PyObject *module, PyObject *args)
{
    ebb_tag_info info = {.struct_size = sizeof(info)};
    ebb_status status;
    const char *tag;
    ebb_pool *pool;

    if (!PyArg_ParseTuple(args, "O&s", to_pool_or_all, &pool, &tag))
        return NULL;
    EBB_PY_BLOCKING(status = ebb_describe_tag(pool, tag, &info));
    if (status != EBB_OK)
        return ebb_py_raise(status);
    return Py_BuildValue(
        "{sN sN sN sN sN}", "live", PyLong_FromSize_t(info.live_bytes), "held",
        PyLong_FromSize_t(info.held_bytes), "asleep", PyLong_FromSize_t(info.asleep_bytes), "host",
        PyLong_FromSize_t(info.host_bytes), "is_asleep", PyBool_FromLong(info.asleep));
}

int ebb_py_add_sleep(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"set_tag", set_tag, METH_VARARGS, NULL},
        {"sleep", sleep_tag, METH_VARARGS, NULL},
        {"wake", wake_tag, METH_VARARGS, NULL},
        {"describe_tag", describe_tag, METH_VARARGS, NULL},
        {0},
    };

    return PyModule_AddFunctions(module, functions);
}

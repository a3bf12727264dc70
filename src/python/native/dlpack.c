/* DLPack capsules that keep a Python object alive. The structs mirror the ABI of DLPack 1.0. */
#include "native.h"

enum { DL_CUDA = 2, DL_READ_ONLY = 1 };

struct dl_tensor {
    void *data;
    int32_t device_type;
    int32_t device_id;
    int32_t ndim;
    uint8_t type_code;
    uint8_t type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t byte_offset;
};

struct dl_managed {
    struct dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_managed *self);
};

struct dl_versioned {
    uint32_t major;
    uint32_t minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

struct loan {
    union {
        struct dl_managed managed;
        struct dl_versioned versioned;
    };
    PyObject *owner;
    int64_t extents[]; /* the shape, then the strides */
};

static const char managed_name[] = "dltensor";
static const char versioned_name[] = "dltensor_versioned";

/* The consumer may call this on any thread, and even after the interpreter has gone. */
static void end_loan(struct loan *loan)
{
    if (ebb_py_is_running()) {
        PyGILState_STATE gil = PyGILState_Ensure();
        Py_DECREF(loan->owner);
        PyGILState_Release(gil);
    }
    free(loan);
}

static void delete_managed(struct dl_managed *self)
{
    end_loan(self->context);
}

static void delete_versioned(struct dl_versioned *self)
{
    end_loan(self->context);
}

/* A consumer renames the capsule when it takes over the duty to call the deleter. */
static void drop_capsule(PyObject *capsule)
{
    const char *name = PyCapsule_GetName(capsule);

    if (name && (strcmp(name, managed_name) == 0 || strcmp(name, versioned_name) == 0))
        end_loan(PyCapsule_GetPointer(capsule, name));
}

static bool read_shape(PyObject *shape, struct dl_tensor *tensor)
{
    int64_t stride = 1;

    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        int64_t extent = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));

        tensor->shape[axis] = extent;
        tensor->strides[axis] = stride;
        if (extent < 0 || __builtin_mul_overflow(stride, extent ? extent : 1, &stride)) {
            PyErr_Format(PyExc_BufferError, "DLPack cannot describe the shape %R", shape);
            return false;
        }
    }
    return true;
}

static PyObject *to_dlpack(PyObject *module, PyObject *args)
{
    struct dl_tensor tensor = {.device_type = DL_CUDA, .type_lanes = 1};
    PyObject *owner, *shape;
    int versioned, read_only;

    if (!PyArg_ParseTuple(args, "OO&iO!bbpp", &owner, ebb_py_to_pointer, &tensor.data,
                          &tensor.device_id, &PyTuple_Type, &shape, &tensor.type_code,
                          &tensor.type_bits, &read_only, &versioned))
        return NULL;
    tensor.ndim = (int32_t)PyTuple_Size(shape);
    struct loan *loan = malloc(sizeof(*loan) + 2 * sizeof(int64_t) * (size_t)tensor.ndim);
    if (!loan)
        return PyErr_NoMemory();
    tensor.shape = loan->extents;
    tensor.strides = loan->extents + tensor.ndim;

    PyObject *capsule =
        read_shape(shape, &tensor)
            ? PyCapsule_New(loan, versioned ? versioned_name : managed_name, drop_capsule)
            : NULL;
    if (!capsule) {
        free(loan);
        return NULL;
    }
    loan->owner = Py_NewRef(owner);
    if (versioned)
        loan->versioned = (struct dl_versioned){.major = 1,
                                                .context = loan,
                                                .deleter = delete_versioned,
                                                .flags = read_only ? DL_READ_ONLY : 0,
                                                .tensor = tensor};
    else
        loan->managed = (struct dl_managed){tensor, loan, delete_managed};
    return capsule;
}

int ebb_py_add_dlpack(PyObject *module)
{
    static PyMethodDef functions[] = {{"to_dlpack", to_dlpack, METH_VARARGS, NULL}, {0}};

    return PyModule_AddFunctions(module, functions);
}

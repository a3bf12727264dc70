/*
 * CuPy's allocator. Every array comes through here, so the usual path runs no Python code.
 * What is rare is left to the adapter object, in ebballoc/cupy.py.
 */
#include "native.h"

#include <ebballoc/scope.h>

#define PER_THREAD_STREAM ((ebb_stream)2)

enum { CUPY_ALIGNMENT = 512 };

/* The adapter's attributes. Blocks can outlive any module, so these are kept for good. */
static PyObject *adapter, *current_device, *current_stream, *memory_type, *pointer_type;
static PyObject *block_type, *ptr_name, *zero;

/* The device and stream that the adapter has last prepared. The GIL guards it. */
static struct place {
    PyObject *device;
    PyObject *stream;
    ebb_stream handle;
    int ordinal;
    bool keeps_stream; /* whether a reference to `stream` keeps the CUDA stream alive */
    ebb_owner *owner;
    unsigned generation;
} latest;

/* The owner of one cupy.cuda.UnownedMemory. */
struct block {
    PyObject base;
    void *ptr;
    struct place place;
    unsigned long thread;
};

/* A new thread can get the id of one that has ended, but never its serial. Needs the GIL. */
static unsigned long thread_serial(void)
{
    static _Thread_local unsigned long serial;
    static unsigned long count;

    return serial ? serial : (serial = ++count);
}

static bool read_handle(PyObject *stream, ebb_stream *out)
{
    PyObject *handle = PyObject_GetAttr(stream, ptr_name);
    bool ok = handle && ebb_py_to_pointer(handle, out);

    Py_XDECREF(handle);
    return ok;
}

static void drop_place(const struct place *place)
{
    Py_XDECREF(place->device);
    Py_XDECREF(place->stream);
}

static bool prepare(struct place *place)
{
    PyObject *keeps = PyObject_CallMethod(adapter, "prepare", "OO", place->device, place->stream);
    ebb_pool *pool;

    if (!keeps)
        return false;
    place->keeps_stream = keeps == Py_True;
    Py_DECREF(keeps);
    if (!ebb_py_to_pool(place->device, &pool) || !read_handle(place->stream, &place->handle))
        return false;
    place->ordinal = ebb_pool_device(pool);
    place->generation = ebb_py_pool_generation(place->ordinal);
    ebb_status status = ebb_pool_owner(pool, "cupy", &place->owner);
    if (status != EBB_OK) {
        ebb_py_raise(status);
        return false;
    }

    struct place previous = latest;
    latest = *place;
    Py_INCREF(latest.device);
    Py_INCREF(latest.stream);
    drop_place(&previous);
    return true;
}

/* Fills `place` with new references, even if it fails. Returns the pool, or NULL. */
static ebb_pool *find_place(struct place *place)
{
    place->device = PyObject_CallNoArgs(current_device);
    if (!place->device)
        return NULL;
    place->stream = PyObject_CallFunctionObjArgs(current_stream, place->device, NULL);
    if (!place->stream)
        return NULL;

    /* Small ints are shared, and an equal one that is not merely takes the slow path. */
    if (place->device == latest.device && place->stream == latest.stream &&
        latest.generation == ebb_py_pool_generation(latest.ordinal) &&
        ebb_device_pool_if_any(latest.ordinal))
        *place = latest;
    else if (!prepare(place))
        return NULL;
    return ebb_device_pool_if_any(place->ordinal);
}

static void raise_cupy_error(ebb_status status, PyObject *size, PyObject *device)
{
    if (status == EBB_ERR_NO_MEMORY || status == EBB_ERR_OVERFLOW)
        Py_XDECREF(PyObject_CallMethod(adapter, "raise_out_of_memory", "OOy", size, device,
                                       ebb_last_error()));
    else
        ebb_py_raise(status);
}

static bool fill_block(struct block *block, PyObject *size)
{
    ebb_request request = {.struct_size = sizeof(request), .alignment = CUPY_ALIGNMENT};
    ebb_status status;

    if (!ebb_py_to_size(size, &request.bytes))
        return false;
    ebb_pool *pool = find_place(&block->place);
    if (!pool && PyErr_Occurred())
        return false;
    request.stream = block->place.handle;
    request.owner = block->place.owner;
    block->thread = thread_serial();
    EBB_PY_QUICK(status = ebb_alloc_with(pool, &request, &block->ptr));
    if (status != EBB_OK)
        raise_cupy_error(status, size, block->place.device);
    return status == EBB_OK;
}

static PyObject *allocate(PyObject *module, PyObject *size)
{
    struct block *block = (struct block *)PyType_GenericAlloc((PyTypeObject *)block_type, 0);

    if (!block)
        return NULL;
    PyObject *address = fill_block(block, size) ? PyLong_FromVoidPtr(block->ptr) : NULL;
    PyObject *memory = address ? PyObject_CallFunctionObjArgs(memory_type, address, size, block,
                                                              block->place.device, NULL)
                               : NULL;
    PyObject *pointer =
        memory ? PyObject_CallFunctionObjArgs(pointer_type, memory, zero, NULL) : NULL;

    Py_XDECREF(memory);
    Py_XDECREF(address);
    Py_DECREF(block);
    return pointer;
}

/* CuPy raises for a broken capture, and for the legacy stream while a blocking one captures. */
static bool is_capturing(PyObject *stream)
{
    PyObject *answer = PyObject_CallMethod(stream, "is_capturing", NULL);
    bool capturing = !answer || PyObject_IsTrue(answer) != 0;

    PyErr_Clear();
    Py_XDECREF(answer);
    return capturing;
}

/*
 * Frees behind the block's stream, and behind the current one: CuPy's own pool never hands a
 * block to another stream, so programs get away with dropping an array that this one still uses.
 */
static void free_block(ebb_pool *pool, const struct block *block)
{
    const struct place *place = &block->place;
    PyObject *stream = PyObject_CallFunctionObjArgs(current_stream, place->device, NULL);
    ebb_stream current = place->handle;
    bool known = stream && (stream == place->stream || read_handle(stream, &current));

    PyErr_Clear();
    /* A borrowed stream may have been destroyed, unless it is in use right now. */
    bool reachable = place->handle == PER_THREAD_STREAM
                         ? block->thread == thread_serial()
                         : place->keeps_stream || (known && current == place->handle);
    bool done =
        reachable && (current == place->handle || ebb_use_on(pool, block->ptr, current) == EBB_OK);
    if (done)
        done = ebb_free(pool, block->ptr, place->handle) == EBB_OK;
    if (!done && known && is_capturing(stream))
        ebb_py_strand(pool, block->ptr); /* a free behind all streams would break the capture */
    else if (!done)
        ebb_py_free_any_stream(pool, block->ptr);
    Py_XDECREF(stream);
}

static void drop_block(PyObject *self)
{
    const struct block *block = (struct block *)self;
    ebb_pool *pool = block->ptr ? ebb_device_pool_if_any(block->place.ordinal) : NULL;

    /* After ebb_shutdown the address may belong to a block of another pool. */
    if (pool && ebb_py_pool_generation(block->place.ordinal) == block->place.generation) {
        PyObject *type, *value, *traceback;

        PyErr_Fetch(&type, &value, &traceback);
        free_block(pool, block);
        PyErr_Restore(type, value, traceback);
    }
    drop_place(&block->place);
    PyObject_Free(self);
    Py_DECREF(block_type);
}

static PyObject *cupy_allocator(PyObject *module, PyObject *new_adapter)
{
    static PyMethodDef function = {"ebballoc_allocator", allocate, METH_O, NULL};
    static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)drop_block}, {0}};
    static PyType_Spec spec = {"ebballoc.cupy.Block", sizeof(struct block), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

    if (!adapter) {
        if (!(current_device = PyObject_GetAttrString(new_adapter, "current_device")) ||
            !(current_stream = PyObject_GetAttrString(new_adapter, "current_stream")) ||
            !(memory_type = PyObject_GetAttrString(new_adapter, "memory_type")) ||
            !(pointer_type = PyObject_GetAttrString(new_adapter, "pointer_type")) ||
            !(block_type = PyType_FromSpec(&spec)) ||
            !(ptr_name = PyUnicode_InternFromString("ptr")) || !(zero = PyLong_FromLong(0)))
            return NULL;
        adapter = Py_NewRef(new_adapter);
    }
    return PyCFunction_New(&function, NULL);
}

int ebb_py_add_cupy(PyObject *module)
{
    static PyMethodDef functions[] = {{"cupy_allocator", cupy_allocator, METH_O, NULL}, {0}};

    return PyModule_AddFunctions(module, functions);
}

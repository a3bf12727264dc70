/* The GIL and Ctrl-C in the library's waits. */
#include "native.h"

static _Thread_local struct python_call *current_call;

void ebb_py_enter(struct python_call *call, bool release_gil)
{
    call->outer = current_call;
    call->released = release_gil ? PyEval_SaveThread() : NULL;
    current_call = call;
}

void ebb_py_leave(struct python_call *call)
{
    current_call = call->outer;
    if (call->released)
        PyEval_RestoreThread(call->released);
}

static void *before_sleep(void)
{
    return current_call && !current_call->released ? PyEval_SaveThread() : NULL;
}

static bool after_sleep(void *state)
{
    struct python_call *call = current_call;

    if (!call)
        return false;
    PyEval_RestoreThread(call->released ? call->released : state);
    current_call = NULL;
    bool interrupted = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    current_call = call;
    if (call->released)
        PyEval_SaveThread();
    return interrupted;
}

int ebb_py_add_waits(PyObject *module)
{
    static const ebb_wait_hooks hooks = {sizeof(hooks), before_sleep, after_sleep};

    ebb_set_wait_hooks(&hooks);
    return 0;
}

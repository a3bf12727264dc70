/* The module object of ebballoc._native. */
#include "native.h"

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "ebballoc._native",
    .m_size = -1, /* the pools belong to the process, and so does this module */
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
#define PART(part) ebb_py_add_##part,
    static int (*const parts[])(PyObject *) = {EBB_PY_PARTS(PART)};
    PyObject *module = PyModule_Create(&definition);

    for (size_t i = 0; module && i < sizeof(parts) / sizeof(parts[0]); i++)
        if (parts[i](module) < 0)
            Py_CLEAR(module);
    return module;
}

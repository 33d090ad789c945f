/* Loops over bytes that NumPy has no call for; kernel.py says what each does. They release
   the global lock, and do no arithmetic on the values of a table. */

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

static PyObject *record_ends(PyObject *module, PyObject *args) {
    Py_buffer data, ends;
    Py_ssize_t width, longest, at = 0, count = 0;
    if (!PyArg_ParseTuple(args, "y*nnw*", &data, &width, &longest, &ends)) return NULL;
    const char *bytes = data.buf, *space;
    Py_BEGIN_ALLOW_THREADS
    while (count < ends.len / 8 && width >= 0 && longest >= 0 && at < data.len - width) {
        if (!(space = memchr(bytes + at, ' ', Py_MIN(longest + 1, data.len - width - at)))) break;
        ((int64_t *)ends.buf)[count++] = at = space - bytes + 1 + width;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data), PyBuffer_Release(&ends);
    return PyLong_FromSsize_t(count);
}

static PyObject *copy_ranges(PyObject *module, PyObject *args) {
    Py_buffer source, target, ranges;
    if (!PyArg_ParseTuple(args, "y*w*y*", &source, &target, &ranges)) return NULL;
    Py_ssize_t count = ranges.len / 24, done = 0;
    const int64_t *starts = ranges.buf, *places = starts + count, *lengths = places + count;
    Py_BEGIN_ALLOW_THREADS
    for (; done < count; done++) {
        int64_t start = starts[done], place = places[done], length = lengths[done];
        if (start < 0 || place < 0 || length < 0) break;
        if (start > source.len - length || place > target.len - length) break;
        memmove((char *)target.buf + place, (char *)source.buf + start, length);
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&source), PyBuffer_Release(&target), PyBuffer_Release(&ranges);
    if (done < count) return PyErr_Format(PyExc_IndexError, "range %zd is out of bounds", done);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"record_ends", record_ends, METH_VARARGS},
    {"copy_ranges", copy_ranges, METH_VARARGS},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, functions};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }

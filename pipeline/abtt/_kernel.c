/* Loops over bytes that NumPy has no call for; kernel.py says what each does. They release
   the global lock, and do no floating-point arithmetic. */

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
#ifdef __GNUC__ /* where a later word probably is: waiting for memory is most of the work */
        if (count) __builtin_prefetch(bytes + Py_MIN(at + 8 * at / count + 16, data.len));
#endif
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

static char groups[10000][4]; /* "0000" to "9999" */
static uint64_t fives[17];    /* the powers of 5 */

/* The shortest decimal of 0, or of a float32 of a size from 1e-6 up to 1e6; NULL for any other. */
static char *print_float(char *out, uint32_t bits) {
    uint32_t size = bits & 0x7FFFFFFF;
    if (size && (size < 0x358637BD || size >= 0x49742400)) return NULL;
    /* It is mantissa / 2^binary. With so many places, neighbours lie 1 to 10 last digits apart. */
    uint64_t mantissa = size ? size % (1 << 23) + (1 << 23) : 0;
    int binary = size ? 150 - (size >> 23) : 4, places = (binary * 1233 >> 12) + 1;
    int shift = binary - places;
    uint64_t exact = mantissa * fives[places], below = exact >> shift;
    /* The nearest digits always read back. A multiple of ten is shorter, if it does too. */
    uint64_t nearest = (exact + (1ULL << (shift - 1)) - 1 + below % 2) >> shift;
    uint64_t rounder = (below + 5) / 10 * 10;
    int is_shorter = (rounder << shift) - exact + fives[places] / 2 < fives[places];
    uint64_t whole = mantissa >> binary, digits = nearest + (rounder - nearest) * is_shorter;
    uint64_t fraction = digits - (whole * fives[places] << places);
    fraction *= fives[16 - places] << (16 - places);

    *out = '-', out += bits >> 31;
    for (uint64_t rest = whole; rest >= 10; rest /= 10) out++;
    for (char *at = out; *at-- = '0' + whole % 10, whole /= 10;) continue;
    *++out = '.', out++;
    for (int at = 12; at >= 0; at -= 4, fraction /= 10000)
        memcpy(out + at, groups[fraction % 10000], 4);
    for (out += places - is_shorter; out[-1] == '0' && out[-2] != '.';) out--;
    return out;
}

static PyObject *print_rows(PyObject *module, PyObject *args) {
    Py_buffer values, text, ends;
    char separator;
    if (!PyArg_ParseTuple(args, "y*cw*w*", &values, &separator, &text, &ends)) return NULL;
    Py_ssize_t rows = ends.len / 8, dim = values.len / 4 / Py_MAX(rows, 1);
    char *out = text.buf, *limit = out + text.len - 32;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t row = 0; row < rows; row++) {
        const uint32_t *value = (uint32_t *)values.buf + row * dim, *last = value + dim;
        char *at = out;
        for (; at && at < limit && value < last; at = print_float(at, *value++)) *at++ = separator;
        if (at && value == last) out = at;
        ((int64_t *)ends.buf)[row] = out - (char *)text.buf;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&values), PyBuffer_Release(&text), PyBuffer_Release(&ends);
    Py_RETURN_NONE;
}

static PyObject *weighted_sums(PyObject *module, PyObject *args) {
    Py_buffer data, offsets, weights, sums;
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &data, &offsets, &weights, &sums)) return NULL;
    const uint64_t *bounds = offsets.buf, *weight = weights.buf, kinds = weights.len / 8;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t row = 0; kinds && row < Py_MIN(sums.len / 8, offsets.len / 8 - 1); row++) {
        uint64_t sum = 0, end = Py_MIN(bounds[row + 1], (uint64_t)data.len);
        for (uint64_t at = bounds[row], i = 0; at < end; at++, i = i + 1 < kinds ? i + 1 : 0)
            sum += weight[i] * (((uint8_t *)data.buf)[at] + 1);
        ((uint64_t *)sums.buf)[row] = sum;
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data), PyBuffer_Release(&offsets);
    PyBuffer_Release(&weights), PyBuffer_Release(&sums);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"print_rows", print_rows, METH_VARARGS},
    {"record_ends", record_ends, METH_VARARGS},
    {"copy_ranges", copy_ranges, METH_VARARGS},
    {"weighted_sums", weighted_sums, METH_VARARGS},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernel", NULL, 0, functions};

PyMODINIT_FUNC PyInit__kernel(void) {
    for (int number = 0; number < 10000; number++)
        for (int at = 3, rest = number; at >= 0; rest /= 10) groups[number][at--] = '0' + rest % 10;
    for (int power = 0; power < 17; power++) fives[power] = power ? 5 * fives[power - 1] : 1;
    return PyModuleDef_Init(&definition);
}

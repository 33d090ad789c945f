"""NumPy's .npy."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.numpy_headers import read_header
from abtt.formats.arrays.raw import RawMatrix
from abtt.formats.side.vocabulary import vocabulary_for
from abtt.maths.value_types import ValueType
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import check_shape
from abtt.table.reading import Reading, bytes_warning
from abtt.table.request import Request

# A header may have no other key, and strict readers take no comment. So spaces mark our bits.
_PLAIN_END, _END_OF_BITS = b"), }    ", b"),     }"


def check_matrix(name: object, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code when loaded",
            "Save the vectors as a plain array of floats.",
        )
    if dtype == np.dtype("V2"):
        raise InputError(
            f"{name} holds raw values of two bytes, as NumPy saves bfloat16 without naming it",
            "Save the array with .astype('float32'), or as safetensors.",
        )
    if len(shape) != 2 or dtype.kind not in "fiu":
        raise InputError(
            f"{name} has shape {shape} and type {quoted(str(dtype))}",
            "A table is a two-dimensional array of numbers, with a row for each word.",
        )
    check_shape(name, *shape)


def matrix_in(origin: Origin, as_file: Callable[[], Location]) -> RawMatrix:
    """`as_file` may copy the content, so it is called only once the header is found sound."""
    shape, by_column, dtype, first = read_header(origin)
    check_matrix(origin, shape, dtype)
    if dtype == np.uint8 and _END_OF_BITS in origin.head[:first]:
        raise InputError(
            f"{origin} holds packed bits, not numbers",
            "Give the table that it was made from. To score bits, give evaluate a --dtype.",
        )
    matrix = RawMatrix(as_file(), first, shape[0], shape[1], dtype.str, by_column)
    matrix.check(
        origin, if_longer="If several arrays were saved to this file, join them and save one."
    )
    return matrix


def doubting_integers(reading: Reading, dtypes: list[Any]) -> Reading:
    """An array has no place to say that it holds bits, and any integer type can pack them."""
    if all(np.dtype(dtype).kind == "f" for dtype in dtypes):
        return reading
    return replace(reading, warnings=(*reading.warnings, bytes_warning(reading.name)))


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    matrix = matrix_in(origin, lambda: origin.as_file(spool))
    matrix = replace(matrix, keeps_digits=request.keeps_digits)
    vocabulary, shape = vocabulary_for(origin.location, request), (matrix.rows, matrix.dim)
    reading = matrix_reading(str(origin), "npy", shape, matrix, vocabulary, matrix.file)
    return doubting_integers(reading, [matrix.dtype])


def header(rows: int, dim: int, values: ValueType) -> bytes:
    out = io.BytesIO()
    descriptor = np.dtype(values.element).newbyteorder("<").str
    description = {"descr": descriptor, "fortran_order": False, "shape": (rows, values.width(dim))}
    np.lib.format.write_array_header_1_0(out, description)
    return out.getvalue().replace(_PLAIN_END, _END_OF_BITS if values.is_packed else _PLAIN_END)

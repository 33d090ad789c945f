"""The files of approximate nearest-neighbour (ANN) benchmarks: float32 rows, with no words.

In .fvecs, an int32 with the dimension stands before each row. In .fbin, the number of rows and
the dimension stand once at the start.
"""

import struct
from functools import partial

import numpy as np

from abtt.errors import InputError
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.raw import RawMatrix
from abtt.formats.side.vocabulary import vocabulary_for
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, check_shape
from abtt.table.reading import Reading
from abtt.table.request import Request
from abtt.table.word_arrays import Words


def _header(origin: Origin, layout: str) -> tuple[int, ...]:
    if len(origin.head) < struct.calcsize(layout):
        raise InputError(f"{origin} is truncated: it ends inside its header", CHECK_THE_FILE)
    return struct.unpack_from(layout, origin.head)


def _prefixed_rows(
    matrix: RawMatrix, name: str, address: tuple[int, ...], words: Words
) -> np.ndarray:
    """Reads each row's length as one more column, and checks it."""
    rows, dim = matrix.read(address[0], len(words)), matrix.dim - 1
    lengths = rows[:, 0].view(np.int32)
    if len(wrong := np.flatnonzero(lengths != dim)):
        raise InputError(
            f"{name}, row {address[0] + wrong[0] + 1:,}: its length is given as "
            f"{lengths[wrong[0]]:,}, but the first row's is {dim:,}",
            CHECK_THE_FILE,
        )
    return np.ascontiguousarray(rows[:, 1:])


def read_fvecs(origin: Origin, request: Request, spool: Location) -> Reading:
    (dim,) = _header(origin, "<i")
    check_shape(origin, None, dim)
    file = origin.as_file(spool)
    rows, spare = divmod(file.size(), 4 * (1 + dim))
    if spare:
        raise InputError(
            f"{origin} is truncated, or its rows differ in length: "
            f"{spare:,} bytes are left after {rows:,} rows of {dim:,} dimensions",
            CHECK_THE_FILE,
        )
    fetch = partial(_prefixed_rows, RawMatrix(file, 0, rows, 1 + dim, "<f4"), str(origin))
    vocabulary = vocabulary_for(origin.location, request)
    return matrix_reading(str(origin), "fvecs", (rows, dim), fetch, vocabulary, file)


def read_fbin(origin: Origin, request: Request, spool: Location) -> Reading:
    rows, dim = _header(origin, "<II")
    check_shape(origin, rows, dim)
    file = origin.as_file(spool)
    matrix = RawMatrix(file, 8, rows, dim, "<f4")
    matrix.check(origin, if_longer=CHECK_THE_FILE)
    vocabulary = vocabulary_for(origin.location, request)
    return matrix_reading(str(origin), "fbin", (rows, dim), matrix, vocabulary, file)

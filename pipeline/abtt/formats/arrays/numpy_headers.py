"""The header of a .npy file, and which arrays of an .npz hold its vectors and its words."""

import io
import re
import tokenize
import warnings
import zipfile

import numpy as np

from abtt.errors import InputError, quoted
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE

MAGIC = b"\x93NUMPY"
_MAX_HEADER = 1024  # true ones have 128, and NumPy takes many seconds over a long damaged one
_LIKE_IDS = re.compile(r"(ids|(\b|_|doc|[pqu])id|keys?|index|idx|nodes?|words?)(\.npy)?$", re.I)
_NOT_IDS = re.compile(r"count|freq|label|class|target|len|size|shape|offset|^y\b", re.I)
Arrays = dict[str, tuple[tuple[int, ...], np.dtype]]  # their shapes and types, by name


def read_header(origin: Origin) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is stored by column, the type, and where the values start."""
    head = io.BytesIO(origin.head)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first = np.lib.format.read_magic(head) == (1, 0)
            read = getattr(np.lib.format, f"read_array_header_{1 if is_first else 2}_0")
            shape, by_column, dtype = read(head, max_header_size=_MAX_HEADER)
            return shape, by_column, dtype, head.tell()
    except (ValueError, TypeError, SyntaxError, LookupError, tokenize.TokenError):
        raise InputError(f"{origin} has a damaged .npy header", CHECK_THE_FILE) from None


def _arrays(file: Location) -> Arrays:
    try:
        with file.open() as stream:
            listed = zipfile.ZipFile(stream).namelist() if stream.read(4) == b"PK\3\4" else []
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        return {}  # reading it says what is wrong
    names = [name for name in listed if name.endswith(".npy")][:100]
    return {name: read_header(Origin(file, name))[::2] for name in names}


def may_be_npz(file: Location) -> bool:
    return file.name.lower().endswith(".npz")


def is_transform(file: Location) -> bool:
    return {"format_version.npy", "shrink.npy"} <= _arrays(file).keys()


def only_matrix(file: Location) -> str | None:
    """The name of its matrix, if each other array just has a value for every row."""
    shapes = {name: shape for name, (shape, _) in _arrays(file).items()} if may_be_npz(file) else {}
    matrices = [name for name, shape in shapes.items() if len(shape) != 1]
    is_plain = len(matrices) == len({shape[:1] for shape in shapes.values()}) == 1
    return matrices[0] if is_plain else None


def words_in(file: Location, matrix: str | None = None) -> tuple[str | None, str]:
    arrays = _arrays(file)
    rows = {shape[:1] for name, (shape, _) in arrays.items() if matrix in (None, name, name[:-4])}
    return words_among(arrays, rows)


def words_among(arrays: Arrays, rows: set[tuple[int, ...]]) -> tuple[str | None, str]:
    """The array that names the rows, or else what kept each candidate from it, if there is one."""
    kinds = {name: dtype.kind for name, (shape, dtype) in arrays.items() if len(shape) == 1}
    texts = [name for name, kind in kinds.items() if kind in "US"]
    pickled = [name for name, kind in kinds.items() if kind == "O"]
    numbers = [name for name, kind in kinds.items() if kind in "iu" and not _NOT_IDS.search(name)]
    fitting = [name for name in texts + pickled + numbers if arrays[name][0] in rows]
    for found in (texts, list(filter(_LIKE_IDS.search, fitting)), fitting):
        if len(found) == 1 and found[0] not in pickled:
            return found[0], ""
    if pickled:
        return None, f"has pickled objects in {quoted(pickled[0])} (save them with .astype(str))"
    listed = ", ".join(map(quoted, fitting[:8]))
    return None, listed and f"has several arrays that could be its words ({listed})"

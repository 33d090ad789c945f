"""The header of a .npy file, whether it holds vectors or words."""

import io
import tokenize
import warnings

import numpy as np

from abtt.errors import InputError
from abtt.files.origin import Origin
from abtt.table.limits import CHECK_THE_FILE

MAGIC = b"\x93NUMPY"
_MAX_BYTES = 1024  # true ones have 128, and NumPy takes many seconds over a long damaged one


def read_header(origin: Origin) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is stored by column, the type, and where the values start."""
    head = io.BytesIO(origin.head)
    try:
        with warnings.catch_warnings(action="ignore"):
            is_first = np.lib.format.read_magic(head) == (1, 0)
            read = getattr(np.lib.format, f"read_array_header_{1 if is_first else 2}_0")
            shape, by_column, dtype = read(head, max_header_size=_MAX_BYTES)
            return shape, by_column, dtype, head.tell()
    except (ValueError, TypeError, SyntaxError, LookupError, tokenize.TokenError):
        raise InputError(f"{origin} has a damaged .npy header", CHECK_THE_FILE) from None

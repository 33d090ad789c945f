"""The header of a .npy file, whether it holds vectors or words."""

import io
import tokenize
import warnings

import numpy as np

from abtt.errors import InputError
from abtt.files.origin import Origin
from abtt.formats.limits import CHECK_THE_FILE

MAGIC = b"\x93NUMPY"


def read_header(origin: Origin) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is stored by column, the type, and where the values start."""
    head = io.BytesIO(origin.head)
    try:
        with warnings.catch_warnings(action="ignore"):
            if np.lib.format.read_magic(head) == (1, 0):
                return *np.lib.format.read_array_header_1_0(head), head.tell()
            return *np.lib.format.read_array_header_2_0(head), head.tell()
    except (ValueError, TypeError, SyntaxError, LookupError, tokenize.TokenError):
        raise InputError(f"{origin} has a damaged .npy header", CHECK_THE_FILE) from None

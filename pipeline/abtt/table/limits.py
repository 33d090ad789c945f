"""Bounds on input, far above real use, that keep a damaged file from exhausting memory."""

from abtt.errors import InputError

MAX_DIMENSION = 65_536
MAX_TOKEN_BYTES = 65_536
MAX_LINE_BYTES = 4 << 20
MAX_BLANK_BYTES = 4 << 20
MAX_ROWS = 100_000_000_000
MAX_JSON_BYTES = 100_000_000

CHECK_THE_FILE = "Check that this is the right file, and that it was downloaded or copied whole."


def check_shape(name: object, rows: int | None, dim: int) -> None:
    if not 0 < dim <= MAX_DIMENSION:
        raise InputError(
            f"{name} has {dim:,} dimensions, and the limit is 1 to {MAX_DIMENSION:,}",
            CHECK_THE_FILE,
        )
    if rows is not None and not 0 <= rows <= MAX_ROWS:
        raise InputError(
            f"the header of {name} declares {rows:,} rows, and the limit is {MAX_ROWS:,}",
            CHECK_THE_FILE,
        )
    if rows == 0:
        raise InputError(f"{name} is empty: it declares no rows", CHECK_THE_FILE)

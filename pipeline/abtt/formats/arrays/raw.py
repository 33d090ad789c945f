"""Matrices that lie in a file as plain numbers."""

from dataclasses import dataclass

import numpy as np

from abtt.errors import InputError, human_size
from abtt.storage.location import Location
from abtt.table.block import as_float32
from abtt.table.limits import CHECK_THE_FILE, check_shape
from abtt.table.word_arrays import Words

BFLOAT16 = "bfloat16"
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class RawMatrix:
    """Numbers stored back to back in a file."""

    file: Location
    offset: int
    rows: int
    dim: int
    dtype: str
    by_column: bool = False
    keeps_digits: bool = False  # or refuses

    @property
    def _stored(self) -> np.dtype:
        return np.dtype("<u2" if self.dtype == BFLOAT16 else self.dtype)

    @property
    def end(self) -> int:
        return self.offset + self.rows * self.dim * self._stored.itemsize

    def check(self, name: object, if_longer: str = "") -> None:
        """`if_longer` is the remedy for bytes after it, in a format that allows none."""
        check_shape(name, self.rows, self.dim)
        if self.end > (size := self.file.size()):
            raise InputError(
                f"{name} is truncated: its header declares {self.rows:,} × {self.dim:,} numbers "
                f"({human_size(self.end)}), and the file has {human_size(size)}",
                CHECK_THE_FILE,
            )
        if if_longer and self.end < size:
            raise InputError(
                f"{name} has extra bytes after the {self.rows:,} rows that its header declares",
                if_longer,
            )

    def _values(self, first: int, count: int) -> np.ndarray:
        size = self._stored.itemsize
        data = self.file.read_range(self.offset + first * size, count * size)
        if len(data) < count * size:
            raise InputError(f"{self.file} became shorter while it was read", CHECK_THE_FILE)
        values = data.view(self._stored)
        # bfloat16 is the top half of a float32.
        return (values.astype("<u4") << 16).view("<f4") if self.dtype == BFLOAT16 else values

    def read(self, start: int, count: int) -> np.ndarray:
        if self.by_column:
            columns = [self._values(c * self.rows + start, count) for c in range(self.dim)]
            return as_float32(np.stack(columns, axis=1), self.keeps_digits)
        values = self._values(start * self.dim, count * self.dim)
        return as_float32(values.reshape(count, self.dim), self.keeps_digits)

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        return self.read(address[0], len(words))


@dataclass(frozen=True, eq=False)
class GatheredRows:
    """A table whose rows are picked from a matrix, where several may be the same one."""

    matrix: RawMatrix
    picks: np.ndarray  # the matrix's row for each of ours
    scales: np.ndarray | None = None  # a factor for each of ours

    @property
    def rows(self) -> int:
        return len(self.picks)

    @property
    def dim(self) -> int:
        return self.matrix.dim

    @property
    def file(self) -> Location:
        return self.matrix.file

    def read(self, start: int, count: int) -> np.ndarray:
        picks = self.picks[start : start + count]
        result = np.empty((len(picks), self.dim), np.float32)
        stretches = picks // max(1, _VALUES_AT_ONCE // self.dim)
        for stretch in np.unique(stretches):
            wanted = picks[inside := stretches == stretch]
            first = int(wanted.min())
            result[inside] = self.matrix.read(first, int(wanted.max()) + 1 - first)[wanted - first]
        if self.scales is not None:
            with np.errstate(over="ignore", invalid="ignore"):  # the row check names these
                result *= self.scales[start : start + count, None]
        return result

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        return self.read(address[0], len(words))

"""A table whose rows are picked from a matrix, where several may be the same one."""

from dataclasses import dataclass, replace

import numpy as np

from abtt.files.location import Location
from abtt.formats.arrays.matrix import RawMatrix
from abtt.table.word_arrays import Words

_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class GatheredRows:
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

    def cut(self, start: int, count: int) -> "GatheredRows":
        kept = slice(start, start + count)
        scales = None if self.scales is None else self.scales[kept]
        return replace(self, picks=self.picks[kept], scales=scales)

    def read(self, start: int, count: int) -> np.ndarray:
        part = self.cut(start, count)
        result = np.empty((part.rows, self.dim), np.float32)
        stretches = part.picks // max(1, _VALUES_AT_ONCE // self.dim)
        for stretch in np.unique(stretches):
            wanted = part.picks[inside := stretches == stretch]
            first = int(wanted.min())
            result[inside] = self.matrix.read(first, int(wanted.max()) + 1 - first)[wanted - first]
        if part.scales is not None:
            with np.errstate(over="ignore", invalid="ignore"):  # the row check names these
                result *= part.scales[:, None]
        return result

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        return self.read(address[0], len(words))

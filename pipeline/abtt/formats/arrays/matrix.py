"""Sources whose rows can be fetched by number, with their words kept elsewhere."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from abtt.errors import InputError, human_size
from abtt.files.location import Location
from abtt.formats.reading import ParsedBlock, Part, Reading, Reread
from abtt.formats.side.vocabulary import Vocabulary
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes, as_float32
from abtt.table.limits import CHECK_THE_FILE, check_shape
from abtt.table.word_arrays import Words

BFLOAT16 = "bfloat16"


@dataclass(frozen=True)
class RawMatrix:
    """Numbers stored back to back in a file."""

    file: Location
    offset: int
    rows: int
    dim: int
    dtype: str
    by_column: bool = False

    @property
    def _stored(self) -> np.dtype:
        return np.dtype("<u2" if self.dtype == BFLOAT16 else self.dtype)

    @property
    def end(self) -> int:
        return self.offset + self.rows * self.dim * self._stored.itemsize

    def check(self, name: object) -> None:
        check_shape(name, self.rows, self.dim)
        if self.end > (size := self.file.size()):
            raise InputError(
                f"{name} is truncated: its header declares {self.rows:,} × {self.dim:,} numbers "
                f"({human_size(self.end)}), and the file has {human_size(size)}",
                CHECK_THE_FILE,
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
            return as_float32(np.stack(columns, axis=1))
        return as_float32(self._values(start * self.dim, count * self.dim).reshape(count, self.dim))

    def __call__(self, address: tuple[int, ...], words: Words) -> np.ndarray:
        return self.read(address[0], len(words))


@dataclass(frozen=True, eq=False)
class _Rows(Part):
    fetch: Reread
    start: int
    words: Words
    block_rows: int
    cheap: bool

    def parse(self) -> Iterator[ParsedBlock]:
        for done in range(0, len(self.words), self.block_rows):
            words, address = self.words[done : done + self.block_rows], (self.start + done,)
            block = Block(words, self.fetch(address, words))
            yield ParsedBlock.of(block, address if self.cheap else None)


def matrix_reading(
    name: str,
    format_name: str,
    shape: tuple[int, int],
    fetch: Reread,
    vocabulary: Vocabulary,
    file: Location,
    cheap: bool = True,
) -> Reading:
    """`cheap` says that fetching rows again beats keeping a copy of them."""
    rows, dim = shape
    vocabulary = vocabulary.fitted_to(name, rows)

    def parts(sizes: BlockSizes) -> Iterator[Part]:
        supply, step = vocabulary.tokens(), sizes.part_rows
        for start in range(0, rows, step):
            words = word_arrays.from_list(list(islice(supply, min(step, rows - start))))
            yield _Rows(fetch, start, words, sizes.block_rows, cheap)

    return Reading(
        name,
        format_name,
        dim,
        parts,
        "shared",
        estimated_rows=rows,
        declared_rows=rows,
        reread=fetch if cheap else None,
        files=(file,),
        warnings=vocabulary.warnings,
    )

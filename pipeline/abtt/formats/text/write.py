"""Writes GloVe and word2vec text. Other formats end their words with a delimiter too."""

import codecs
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from abtt.engine.runner import Runner
from abtt.errors import InputError, quoted
from abtt.formats.single_file import FileSink
from abtt.formats.word2vec import binary
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.word_arrays import Words

_TEXT_BYTES_PER_VALUE = 14  # such as -0.0012345678 and its space
_TEXT_VALUES_AT_ONCE = 1 << 17


class DelimitedSink(FileSink):
    """Its readers find the end of a word by one of `word_ends`."""

    word_ends: ClassVar[bytes] = b"\n "
    opens_with_a_word: ClassVar[bool] = False

    def fitting(self, words: Words, first_row: int) -> Words:
        words = super().fitting(words, first_row)
        _, data = word_arrays.offsets_and_data(words)
        for row in word_arrays.rows_of_bytes(words, np.isin(data, list(self.word_ends)))[:1]:
            raise InputError(
                f"the token {quoted(words[row].as_py())} (row {first_row + row + 1:,}) holds "
                f"whitespace that readers of {self.format} would take for its end",
                "Write .zarr or .parquet, which hold any token, or pass --replace-whitespace _",
            )
        marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        if self.opens_with_a_word and not first_row and words[0].as_py().startswith(marks):
            raise InputError(
                "the first token starts with a byte order mark, which readers of text would drop",
                "Write another format.",
            )
        return words


class Glove(DelimitedSink):
    format, suffix, can_gzip = "glove", ".txt", True
    is_slow = opens_with_a_word = True

    @property
    def held_copies(self) -> float:
        return 4 if self.location.is_local and not self.is_gzipped else super().held_copies

    def encode(self, block: Block) -> Iterator[Any]:
        from abtt.formats.text.rows import encode  # brings in Arrow's compute kernels

        return map(encode, block.tiles(max(1, _TEXT_VALUES_AT_ONCE // block.vectors.shape[1])))

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        per_value = _TEXT_BYTES_PER_VALUE // (2 if self.is_gzipped else 1)
        return self.copies(runner) * (rows * dim * per_value + other_bytes)


class Word2vecText(Glove):
    format, suffix, opens_with_a_word = "word2vec-text", ".vec", False

    def header(self, rows: int, dim: int) -> bytes:
        return binary.header(rows, dim)

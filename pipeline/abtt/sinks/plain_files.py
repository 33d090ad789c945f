"""The single files that hold only words and vectors: word2vec's, GloVe's, and plain matrices."""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from abtt.errors import InputError, quoted
from abtt.formats.arrays import npy, safetensors
from abtt.formats.reading import Reading
from abtt.formats.side.vocabulary import SIDECAR_SUFFIX
from abtt.formats.word2vec import binary
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.passes.assembling import EncodedBlocks, NewFile, Stretch
from abtt.passes.runner import Runner
from abtt.sinks.file import FileSink
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_BINARY_VALUES_AT_ONCE = 1 << 19
_TEXT_BYTES_PER_VALUE = 14  # such as -0.0012345678 and its space
_TEXT_VALUES_AT_ONCE = 1 << 17


class _Delimited(FileSink):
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


class Word2vecBinary(_Delimited):
    format, suffix, can_gzip = "word2vec-binary", ".bin", True

    @property
    def held_copies(self) -> float:
        is_plain = not self.is_gzipped and self.options.replace_whitespace is None
        return 2 if is_plain and self.location.is_local else super().held_copies

    def check(self, reading: Reading | None, given: AffineMap | None, dim: int) -> list[str]:
        """fastText's models have the same suffix."""
        if not (reading and reading.model and reading.model.composes):
            return []
        return [
            f"{self.location} will be a word2vec table without the n-grams of {reading.name}; "
            "pass --to model to write a fastText model, which also has vectors for unseen words"
        ]

    def header(self, rows: int, dim: int) -> bytes:
        return binary.header(rows, dim)

    def encode(self, block: Block) -> Iterator[Any]:
        # Each buffer becomes a gzip member, and short ones would pack worse.
        rows = len(block) if self.is_gzipped else _BINARY_VALUES_AT_ONCE // block.vectors.shape[1]
        return map(binary.encode, block.tiles(max(1, rows)))

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int | None:
        text = self.options.replace_whitespace
        keeps_lengths = text is None or len(text.encode()) == 1
        return binary.encoded_size(rows, dim, word_bytes) if keeps_lengths else None


class Glove(_Delimited):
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


class _Matrix(_Delimited):
    """The values back to back, and the words in a file beside them."""

    word_ends, opens_with_a_word = b"\n\r", True
    sidecars = (SIDECAR_SUFFIX,)

    def encode(self, block: Block) -> Iterator[Any]:
        yield np.ascontiguousarray(block.vectors)

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int:
        return rows * self.value_type.row_bytes(dim)

    def side_files(self, table: Table) -> list[NewFile]:
        lines = Stretch(partial(self._lines, table), table.word_bytes + table.rows)
        return [NewFile(self.output + SIDECAR_SUFFIX, [lines])]

    def _lines(self, table: Table) -> EncodedBlocks:
        for words in self.words(table):
            yield [b"\n".join([*words.to_pylist(), b""])], b""


class Npy(_Matrix):
    format, suffix = "npy", ".npy"

    def holds(self, value_type: ValueType) -> bool:
        return True

    def header(self, rows: int, dim: int) -> bytes:
        return npy.header(rows, dim, self.value_type)


class Safetensors(_Matrix):
    format, suffix = "safetensors", ".safetensors"

    def holds(self, value_type: ValueType) -> bool:
        return value_type.safetensors is not None

    def header(self, rows: int, dim: int) -> bytes:
        return safetensors.header(rows, dim, self.value_type)

"""Writes word2vec binary."""

from collections.abc import Iterator
from typing import Any

from abtt.formats.text.write import DelimitedSink
from abtt.formats.word2vec import binary
from abtt.maths.affine import AffineMap
from abtt.table.block import Block
from abtt.table.reading import Schema

_BINARY_VALUES_AT_ONCE = 1 << 19


class Word2vecBinary(DelimitedSink):
    format, suffix, can_gzip = "word2vec-binary", ".bin", True

    @property
    def held_copies(self) -> float:
        is_plain = not self.is_gzipped and self.options.replace_whitespace is None
        return 2 if is_plain and self.location.is_local else super().held_copies

    def check(self, source: Schema | None, given: AffineMap | None, dim: int) -> list[str]:
        """fastText's models have the same suffix."""
        if not (source and source.model and source.model.composes):
            return []
        return [
            f"{self.location} will be a word2vec table without the n-grams of {source.name}; "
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

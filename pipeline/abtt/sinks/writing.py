"""Destination formats: which one a name asks for, and how blocks become its bytes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from isal import igzip

from abtt.errors import InputError, UsageError, quoted
from abtt.files.location import Location
from abtt.formats.arrays import npy, safetensors
from abtt.formats.text.lines import BOM
from abtt.formats.word2vec import binary as word2vec_binary
from abtt.table import word_arrays
from abtt.table.block import Block, non_finite_rows
from abtt.table.word_arrays import Words

SUFFIXES = {
    ".zarr": "zarr",
    ".bin": "word2vec-binary",
    ".vec": "word2vec-text",
    ".txt": "glove",
    ".parquet": "parquet",
    ".npy": "npy",
    ".safetensors": "safetensors",
}
_RECORDS = ("word2vec-binary", "word2vec-text", "glove")
_ARRAYS = ("npy", "safetensors")
_WHITESPACE = b" \t\n\r\v\f"
_TEXT_BYTES_PER_VALUE = 12
_TEXT_VALUES_AT_ONCE = 1 << 17
_BYTE_ORDER_MARKS = (BOM, b"\xff\xfe", b"\xfe\xff")


@dataclass(frozen=True)
class WriteOptions:
    to_format: str | None = None
    dtype: str = "float32"
    replace_whitespace: str | None = None


@dataclass(frozen=True)
class Encoding:
    format: str
    gzip: bool = False
    dtype: str = "float32"
    replacement: bytes | None = None

    @classmethod
    def of(cls, dest: Location, options: WriteOptions) -> "Encoding":
        name = dest.name.lower()
        gzip, stem = name.endswith(".gz"), name.removesuffix(".gz")
        found = options.to_format or next(
            (f for s, f in SUFFIXES.items() if stem.endswith(s)), None
        )
        if found is None or found not in SUFFIXES.values():
            raise UsageError(
                f"{repr(found) if found else dest} does not name a format that can be written",
                f"End it in {', '.join(SUFFIXES)}, or pass --to {'|'.join(SUFFIXES.values())}.",
            )
        if gzip and found not in _RECORDS:
            raise UsageError(f"{found} is not written gzipped", "Leave out .gz.")
        if options.dtype not in ("float32", "float16"):
            raise UsageError(f"there is no dtype {options.dtype!r}", "Choose float32 or float16.")
        if options.dtype == "float16" and found in _RECORDS:
            raise UsageError(
                f"{found} has no float16", "Write .zarr, .parquet, .npy or .safetensors."
            )
        text = options.replace_whitespace
        if text is not None and (not text.isprintable() or " " in text):
            raise UsageError("--replace-whitespace takes printable text without spaces", "Try _.")
        return cls(found, gzip, options.dtype, None if text is None else text.encode())

    @property
    def has_sidecar(self) -> bool:
        return self.format in _ARRAYS

    @property
    def is_text(self) -> bool:
        return self.format in ("word2vec-text", "glove")

    def prepare(self, block: Block) -> Block:
        """The block as this format will hold it, or an error if the format cannot."""
        vectors = block.vectors
        if self.dtype == "float16":
            with np.errstate(over="ignore"):
                vectors = vectors.astype("<f2")
        for row in non_finite_rows(vectors)[:1]:
            raise InputError(
                f"the vector of {quoted(block.word(row))} (row {block.first_row + row + 1:,}) "
                f"overflows {self.dtype}",
                "Leave out --dtype float16." if self.dtype == "float16" else "Scale the vectors.",
            )
        return Block(self.prepare_words(block.words, block.first_row), vectors, block.first_row)

    def prepare_words(self, words: Words, first_row: int) -> Words:
        _, data = word_arrays.offsets_and_data(words)
        if self.replacement is not None and np.isin(data, list(_WHITESPACE)).any():
            pieces = (re.split(rb"\s", word) for word in words.to_pylist())
            words = word_arrays.from_list([self.replacement.join(piece) for piece in pieces])
        elif self.format in (*_RECORDS, *_ARRAYS):
            other = ord("\r" if self.has_sidecar else " ")
            for row in word_arrays.rows_of_bytes(words, (data == ord("\n")) | (data == other))[:1]:
                holder = "a vocabulary file" if self.has_sidecar else self.format
                raise InputError(
                    f"the token {quoted(words[row].as_py())} (row {first_row + row + 1:,}) holds "
                    f"whitespace that readers of {holder} would take for its end",
                    "Write .zarr or .parquet, which hold any token, or pass --replace-whitespace _",
                )
        opens_file = not first_row and (self.format == "glove" or self.has_sidecar)
        if opens_file and words[0].as_py().startswith(_BYTE_ORDER_MARKS):
            raise InputError(
                "the first token starts with a byte order mark, which readers of text would drop",
                "Write another format.",
            )
        return words

    def header(self, rows: int, dim: int) -> bytes:
        if self.format in _ARRAYS:
            return (npy if self.format == "npy" else safetensors).header(rows, dim, self.dtype)
        has_header = self.format.startswith("word2vec")
        return self._packed(word2vec_binary.header(rows, dim)) if has_header else b""

    def encode(self, block: Block) -> Iterator[Any]:
        """A prepared block's bytes. Those of successive blocks can simply be joined."""
        if self.format == "word2vec-binary":
            yield self._packed(word2vec_binary.encode(block))
        elif self.is_text:
            from abtt.formats.text import rows as text

            for tile in block.tiles(max(1, _TEXT_VALUES_AT_ONCE // block.vectors.shape[1])):
                yield self._packed(text.encode(tile))
        else:
            yield np.ascontiguousarray(block.vectors)

    def _packed(self, data: Any) -> Any:
        # Each piece is a gzip member of its own; readers take the members as one stream.
        return igzip.compress(data, compresslevel=2, mtime=0) if self.gzip else data

    def exact_size(self, rows: int, dim: int, word_bytes: int) -> int | None:
        """The bytes that so many rows encode to, if that is known beforehand."""
        if self.format in _ARRAYS:
            return rows * dim * np.dtype(self.dtype).itemsize
        same_length = self.replacement is None or len(self.replacement) == 1
        if self.format == "word2vec-binary" and same_length and not self.gzip:
            return word2vec_binary.encoded_size(rows, dim, word_bytes)
        return None

    def estimated_size(self, rows: int, dim: int, word_bytes: int) -> int:
        per_value = np.dtype(self.dtype).itemsize
        if self.is_text:
            per_value = _TEXT_BYTES_PER_VALUE // 2 if self.gzip else _TEXT_BYTES_PER_VALUE
        return rows * (dim * per_value + 2) + word_bytes

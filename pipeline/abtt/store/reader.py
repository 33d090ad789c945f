"""Reads a store, checking every byte against the manifest.

Chunks are read as files, not through Zarr, which takes a missing chunk for zeros.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from abtt.errors import AbttError, InputError
from abtt.maths.moments import Moments
from abtt.maths.value_types import VALUE_TYPES
from abtt.storage.digest import HashedRange, digest
from abtt.storage.failures import changed, comes_from_storage
from abtt.storage.location import Location
from abtt.store.manifest import (
    MANIFEST,
    MOMENTS,
    RESTORE,
    VOCABULARY,
    ChunkEntry,
    chunk_name,
    parse_manifest,
)
from abtt.store.npz import moments_from_bytes
from abtt.store.versioned import bytes_at
from abtt.table import word_arrays
from abtt.table.block import Block, as_float32
from abtt.table.table import Table
from abtt.table.word_arrays import Words

_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


@lru_cache(maxsize=8)
def _footer(vocabulary: Location, version: str) -> Any:
    """Parsed once a process: it grows with the number of chunks."""
    import pyarrow.parquet as pq

    with vocabulary.open() as file:
        return pq.read_metadata(file)


@dataclass(frozen=True)
class _Shape:
    store: Location
    dim: int
    element: str
    chunk_file_size: int
    vocabulary_version: str
    manifest_version: str

    def damage(self, cause: str) -> AbttError:
        """Wrong bytes prove damage only while the manifest is still the one that was opened."""
        if digest(bytes_at(self.store / MANIFEST) or b"") != self.manifest_version:
            return changed(self.store)
        return InputError(cause, RESTORE)


@dataclass(frozen=True)
class Chunk:
    shape: _Shape
    index: int
    rows: int
    entry: ChunkEntry

    @property
    def word_bytes(self) -> int:
        return self.entry.word_bytes

    def words(self) -> Words:
        import pyarrow.parquet as pq

        place = self.shape.store / VOCABULARY
        try:
            metadata = _footer(place, self.shape.vocabulary_version)
            with place.open(read_ahead=False) as file:
                parquet = pq.ParquetFile(file, metadata=metadata, pre_buffer=False)
                column = parquet.read_row_group(self.index, use_threads=False)[0]
            words = word_arrays.widened(column.combine_chunks())
            if digest(word_arrays.pack(words)) == self.entry.words:
                return words
        except _MISSING:
            pass
        except (pa.ArrowException, OSError, ValueError, IndexError) as error:
            if comes_from_storage(error):
                raise
        raise self.shape.damage(
            f"{place} is missing, or damaged at the words of chunk {self.index}"
        )

    def vectors(self) -> np.ndarray:
        shape, name = self.shape, chunk_name(self.index)
        try:
            data = (shape.store / name).read_range(0, shape.chunk_file_size + 1)
        except _MISSING:
            problem = "is missing"
        else:
            if digest(data) == self.entry.vectors:
                values = data[:-4].view(np.dtype(shape.element).newbyteorder("<"))
                return as_float32(values.reshape(-1, shape.dim)[: self.rows])
            problem = "is damaged or swapped: its hash is not the manifest's"
            if len(data) != shape.chunk_file_size:
                problem = "has the wrong size" if len(data) else "is empty"
        raise shape.damage(f"chunk {name} of {shape.store} {problem}")

    def blocks(self) -> Iterator[Block]:
        vectors = self.vectors()
        yield Block(self.words(), vectors)


class Store:
    def __init__(self, location: Location) -> None:
        self.location = location
        data = bytes_at(location / MANIFEST)
        self.manifest = manifest = parse_manifest(data, location)
        self._shape = shape = _Shape(
            location,
            manifest.dim,
            VALUE_TYPES[manifest.dtype].element,
            manifest.chunk_file_size,
            manifest.files[VOCABULARY],
            digest(data),
        )
        step = manifest.chunk_rows
        self.table = Table(
            tuple(
                Chunk(shape, index, min(step, manifest.rows - index * step), entry)
                for index, entry in enumerate(manifest.chunks)
            ),
            manifest.dim,
        )

    def fingerprint(self) -> dict[str, Any]:
        """By content, so a store that is copied or rebuilt alike is the same source."""
        manifest = self.manifest
        hashes = "".join(entry.vectors + entry.words for entry in manifest.chunks)
        size = manifest.chunk_file_size * len(manifest.chunks)
        return {"size": size, "version": digest(hashes.encode())}

    def check_file(self, name: str) -> None:
        place = self.location / name
        size = place.size() if place.exists() else 0
        if not HashedRange(name, 0, size, self.manifest.files[name]).is_intact(self.location):
            raise self._shape.damage(f"{place} is {'damaged' if size else 'missing or empty'}")

    def read_file(self, name: str) -> bytes:
        place = self.location / name
        self.check_file(name)  # first, so that a huge file in its place is not read whole
        with suppress(FileNotFoundError):
            if digest(data := place.read_bytes()) == self.manifest.files[name]:
                return data
        raise changed(self.location)

    def moments(self, weighting: str, skips_zero_rows: bool) -> Moments | None:
        name = MOMENTS.get(weighting)
        if name is None or name not in self.manifest.files:
            return None
        return moments_from_bytes(self.read_file(name), self.location / name, skips_zero_rows)

    def is_complete(self) -> bool:
        """A quick look at names and sizes. Only reading finds a flipped bit."""
        sizes, manifest = self.location.files(), self.manifest
        chunks = (sizes.get(chunk_name(index)) for index in range(len(manifest.chunks)))
        whole = all(size == manifest.chunk_file_size for size in chunks)
        return whole and all(sizes.get(name) for name in manifest.files)

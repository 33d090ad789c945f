"""Zarr arrays and stores as objects: a caller's own, and those that we put around storage.

Zarr reads a chunk that an array lacks as its fill value, so those are counted or refused.
"""

import asyncio
import math
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import zarr
from fsspec import AbstractFileSystem
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, StorePath, WrapperStore

from abtt.errors import InputError, quoted
from abtt.storage.failures import at_storage
from abtt.storage.location import Location
from abtt.storage.s3_client import S3FS_TRIES, client_options
from abtt.storage.together import together

_ABSENT = 2**64 - 1  # as a chunk's offset in a shard's index


def _absent_from_shard(array: Any, shard: tuple[int, ...]) -> int:
    grid = tuple(outer // inner for outer, inner in zip(array.shards, array.chunks, strict=True))
    # A shard at the array's edge has places for chunks that lie beyond it.
    sides = zip(grid, array.shape, array.chunks, shard, strict=True)
    inside = [min(n, math.ceil(size / chunk) - at * n) for n, size, chunk, at in sides]
    codec = array.metadata.codecs[0].to_dict()["configuration"]
    checksums = sum(each["name"] == "crc32c" for each in codec["index_codecs"])
    length = 16 * math.prod(grid) + 4 * checksums
    at_start = codec["index_location"] == "start"
    span = RangeByteRequest(0, length) if at_start else SuffixByteRequest(length)
    found = sync((array.store_path / array.metadata.encode_chunk_key(shard)).get(byte_range=span))
    if found is None or len(found) < length:
        return math.prod(inside)
    index = np.frombuffer(found.to_bytes(), np.uint64, 2 * math.prod(grid)).reshape(*grid, 2)
    return int((index[..., 0][tuple(map(slice, inside))] == _ABSENT).sum())


def absent_chunks(array: Any) -> int:
    """Zarr's own count takes each shard that exists for a full one."""
    if array.shards is None:
        return array.nchunks - array.nchunks_initialized
    across = (math.ceil(size / n) for size, n in zip(array.shape, array.shards, strict=True))
    return sum(together(partial(_absent_from_shard, array), np.ndindex(*across), at_once=16))


def _hole(chunk: str) -> InputError:
    return InputError(
        f"{chunk} is missing or empty, and Zarr would read its fill value",
        "If it is rows of zeros, which Zarr does not store, open the array with "
        "abtt.open(array, keep_zero_rows=True) or dask.array.from_zarr. "
        "Otherwise copy the array again.",
    )


class RemoteStore(FsspecStore):
    """Classifies the faults of the storage, before they can pass for those of a codec."""

    place: Location

    @classmethod
    def at(cls, place: Location) -> Any:
        store: Any = cls.from_url(place.url, client_options(place), read_only=True)
        store.place = place
        return store

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        with at_storage(self.place):
            if self.place.is_s3:  # here, since a worker makes its file system anew
                self.fs.retries = S3FS_TRIES
            return await super().get(key, prototype, byte_range)


class _WithoutHoles(WrapperStore):
    sharded: Any = None  # the array, if its files are shards, which can lack chunks inside
    whole_shards: set[str]

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if not (found := await super().get(key, prototype, byte_range)):
            raise _hole(f"the chunk {quoted(key)}")
        if self.sharded is not None and key not in self.whole_shards:
            place = tuple(map(int, re.findall(r"\d+", key)[-self.sharded.ndim :]))
            if await asyncio.to_thread(_absent_from_shard, self.sharded, place):
                raise _hole(f"a chunk in the shard {quoted(key)}")
            self.whole_shards.add(key)
        return found


def without_holes(array: Any) -> Any:
    """The same array, except that reading an absent chunk is an error."""
    store = _WithoutHoles(array.store)
    store.sharded, store.whole_shards = array if array.shards else None, set()
    path = StorePath(store, array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, path))


class _Keys(AbstractFileSystem):
    """A Zarr store's keys as files to read."""

    cachable = False

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        size = sync(self.storage_options["store"].getsize(path))
        return {"name": path, "type": "file", "size": size}

    def cat_file(self, path: str, start: int, end: int, **_: Any) -> bytes:
        span = RangeByteRequest(start, end)
        found = sync(self.storage_options["store"].get(path, default_buffer_prototype(), span))
        if found is None:
            raise FileNotFoundError(path)
        return found.to_bytes()


@dataclass(frozen=True, repr=False)
class InStore(Location):
    """A key of a store object, so that our own store's reader can check what it reads there."""

    store: Any = field(default=None, compare=False)

    @classmethod
    def of(cls, node: Any) -> "InStore":
        return cls(f"zarr://{type(node.store).__name__}/{node.path}".rstrip("/"), store=node.store)

    def remote(self) -> tuple[Any, str]:
        return _Keys(store=self.store), "/".join(self.url.split("/")[3:])

    def exists(self) -> bool:
        return sync(self.store.exists(self.remote()[1]))

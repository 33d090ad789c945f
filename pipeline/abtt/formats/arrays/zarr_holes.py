"""Counts the chunks that a Zarr array lacks, which Zarr would read as its fill value."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

_ABSENT = 2**64 - 1  # as a chunk's offset in a shard's index


def absent_from_shard(array: Any, shard: tuple[int, ...]) -> int:
    from zarr.abc.store import RangeByteRequest, SuffixByteRequest
    from zarr.core.sync import sync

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
    with ThreadPoolExecutor(16) as pool:
        return sum(pool.map(partial(absent_from_shard, array), np.ndindex(*across)))

"""Writes a store's array.

A chunk is its raw little-endian values and their CRC32C, which is Zarr's `bytes` and `crc32c`
codecs. Writing that directly lets a chunk be streamed and hashed without a copy.
"""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import google_crc32c
import numpy as np

from abtt.maths.value_types import ValueType
from abtt.storage.digest import HashedRange, HashingWriter
from abtt.storage.location import Location
from abtt.store.manifest import FORMAT, FORMAT_VERSION, METADATA, chunk_name
from abtt.table.block import Block


def in_chunks(blocks: Iterable[Block], chunk_rows: int) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Each chunk's number and rows, as soon as it is full. The blocks start on a chunk's edge."""
    pieces = []
    for block in blocks:
        done = 0
        while done < len(block):
            index, inside = divmod(block.first_row + done, chunk_rows)
            pieces.append(rows := block.vectors[done : done + chunk_rows - inside])
            done += len(rows)
            if inside + len(rows) == chunk_rows:
                yield index, pieces
                pieces = []
    if pieces:
        yield index, pieces


def write_chunk(
    folder: Location, store: str, chunk_rows: int, chunk: tuple[int, list[np.ndarray]]
) -> HashedRange:
    """Under `folder/store`."""
    index, pieces = chunk
    name = f"{store}/{chunk_name(index)}"
    # Without parents, a task that outlives its job cannot bring the folder back.
    (folder / name).parent.make_dir(parents=False)
    with (folder / name).create(staging=folder, cached=False) as file:
        out, crc, missing = HashingWriter(file), 0, chunk_rows
        for rows in pieces:
            crc, missing = _append(out, np.ascontiguousarray(rows), crc), missing - len(rows)
        if missing:  # Zarr pads the last chunk to full size
            crc = _append(out, np.zeros((missing, rows.shape[1]), rows.dtype), crc)
        out.write(crc.to_bytes(4, "little"))
    return out.cut(name)


def _append(out: HashingWriter, rows: np.ndarray, crc: int) -> int:
    data = rows.reshape(-1).view(np.uint8)
    out.write(data)
    return google_crc32c.extend(crc, data)


def zarr_metadata(rows: int, dim: int, chunk_rows: int, values: ValueType) -> dict[str, bytes]:
    """The group's and the array's zarr.json."""
    import zarr
    from zarr.codecs import BytesCodec, Crc32cCodec

    files: dict[str, Any] = {}
    group = zarr.create_group(
        files, zarr_format=3, attributes={"format": FORMAT, "format_version": FORMAT_VERSION}
    )
    group.create_array(
        "vectors",
        shape=(rows, dim),
        dtype=values.element,
        chunks=(chunk_rows, dim),
        serializer=BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        # Other readers then show a lost chunk as NaN, not as plausible zeros.
        fill_value=np.nan if values.is_float else 0,
        dimension_names=("word", "dim"),
    )
    # With this, readers do not list the folder, and so do not warn about the side files.
    with warnings.catch_warnings(action="ignore"):  # that it is not yet in the specification
        zarr.consolidate_metadata(files)
    return {name: files[name].to_bytes() for name in METADATA}

"""Writes a store's files.

A chunk is its raw little-endian values and their CRC32C, which is Zarr's `bytes` and `crc32c`
codecs. Writing that directly lets a chunk be streamed and hashed without a copy.
"""

import warnings
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from abtt.files.digest import HashedRange, HashingWriter, digest
from abtt.files.location import Location
from abtt.store.manifest import FORMAT, FORMAT_VERSION, METADATA, chunk_name
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.word_arrays import Words


def _by_chunk(blocks: Iterable[Block], chunk_rows: int) -> Iterator[tuple[int, np.ndarray]]:
    for block in blocks:
        done = 0
        while done < len(block):
            index, inside = divmod(block.first_row + done, chunk_rows)
            rows = block.vectors[done : done + chunk_rows - inside]
            yield index, np.ascontiguousarray(rows)
            done += len(rows)


def write_chunks(
    folder: Location, store: str, blocks: Iterable[Block], chunk_rows: int
) -> list[HashedRange]:
    """Write the chunks that the blocks fill, under `folder/store`. They start on a chunk's edge."""
    written = []
    for index, pieces in groupby(_by_chunk(blocks, chunk_rows), key=lambda piece: piece[0]):
        name = f"{store}/{chunk_name(index)}"
        # Without parents, a task that outlives its job cannot bring the folder back.
        (folder / name).parent.make_dir(parents=False)
        with (folder / name).create(staging=folder, cached=False) as file:
            out, crc, missing = HashingWriter(file), 0, chunk_rows
            for _, rows in pieces:
                crc, missing = _append(out, rows, crc), missing - len(rows)
            if missing:  # Zarr pads the last chunk to full size
                crc = _append(out, np.zeros((missing, rows.shape[1]), rows.dtype), crc)
            out.write(crc.to_bytes(4, "little"))
        written.append(out.cut(name))
    return written


def _append(out: HashingWriter, rows: np.ndarray, crc: int) -> int:
    data = rows.reshape(-1).view(np.uint8)
    out.write(data)
    return google_crc32c.extend(crc, data)


def write_vocabulary(
    folder: Location, name: str, groups: Iterable[Words], chunk_rows: int, utf8: bool
) -> tuple[HashedRange, list[tuple[str, int]]]:
    """A row group for each chunk. Also gives each group's hash and its bytes of words."""
    import pyarrow.parquet as pq

    entries = []

    def noted() -> Iterator[Words]:
        for words in word_arrays.regroup(groups, chunk_rows):
            packed = word_arrays.pack(words)
            entries.append((digest(packed), len(packed) - 4 * len(words)))
            yield words

    with (folder / name).create(staging=folder) as file:
        out = HashingWriter(file)
        schema = pa.schema([("word", pa.string() if utf8 else pa.binary())])
        plain = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
        with pq.ParquetWriter(out, schema, compression="zstd", **plain) as writer:
            for words in noted():
                column = word_arrays.narrowed(words, utf8)
                writer.write_table(pa.Table.from_arrays([column], schema=schema), len(words))
    return out.cut(name), entries


def zarr_metadata(rows: int, dim: int, chunk_rows: int, dtype: str) -> dict[str, bytes]:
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
        dtype=dtype,
        chunks=(chunk_rows, dim),
        serializer=BytesCodec(endian="little"),
        compressors=Crc32cCodec(),
        fill_value=np.nan,  # other readers then show a lost chunk as NaN, not as plausible zeros
        dimension_names=("word", "dim"),
    )
    # With this, readers do not list the folder, and so do not warn about the side files.
    with warnings.catch_warnings(action="ignore"):  # that it is not yet in the specification
        zarr.consolidate_metadata(files)
    return {name: files[name].to_bytes() for name in METADATA}

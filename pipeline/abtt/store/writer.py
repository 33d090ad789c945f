"""Writes a store's files.

A chunk is its raw little-endian values and their CRC32C, which is Zarr's `bytes` and `crc32c`
codecs. Writing that directly lets a chunk be streamed and hashed without a copy.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby

import google_crc32c
import numpy as np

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
    spans = []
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
        spans.append(out.span(name))
    return spans


def _append(out: HashingWriter, rows: np.ndarray, crc: int) -> int:
    data = rows.reshape(-1).view(np.uint8)
    out.write(data)
    return google_crc32c.extend(crc, data)


def write_vocabulary(
    folder: Location, name: str, groups: Iterable[Words], chunk_rows: int, utf8: bool
) -> tuple[HashedRange, list[tuple[str, int]]]:
    """A row group for each chunk. Also gives each group's hash and its bytes of words."""
    from abtt.formats.tabular import parquet

    entries = []

    def noted() -> Iterator[Words]:
        for words in word_arrays.regroup(groups, chunk_rows):
            packed = word_arrays.pack(words)
            entries.append((digest(packed), len(packed) - 4 * len(words)))
            yield words

    with (folder / name).create(staging=folder) as file:
        out = HashingWriter(file)
        parquet.write_words(out, noted(), utf8)
    return out.span(name), entries


def zarr_metadata(rows: int, dim: int, chunk_rows: int, dtype: str) -> dict[str, bytes]:
    """The group's and the array's zarr.json, as the Zarr v3 specification lays them out."""
    array = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [rows, dim],
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk_rows, dim]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        # Other readers then show a lost chunk as NaN, not as plausible zeros.
        "fill_value": "NaN",
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        "dimension_names": ["word", "dim"],
        "attributes": {},
    }
    group = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {"format": FORMAT, "format_version": FORMAT_VERSION},
        # With this, readers do not list the folder, and so do not warn about the side files.
        "consolidated_metadata": {
            "kind": "inline",
            "must_understand": False,
            "metadata": {"vectors": array},
        },
    }
    documents = (json.dumps(document, indent=1).encode() + b"\n" for document in (array, group))
    return dict(zip(METADATA, documents, strict=True))

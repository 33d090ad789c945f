"""Writes a store's words, with a row group for each chunk.

Each row group is encoded as a Parquet file of its own, so any task can do it. Joining them only
copies their pages. Text and bytes have the same pages, so which they are is decided last.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import msgspec
import pyarrow as pa

from abtt.formats.parquet.join import Joiner, split
from abtt.storage.checkpoint import Done
from abtt.storage.digest import HashedRange, HashingWriter, digest
from abtt.storage.location import Location
from abtt.table import word_arrays
from abtt.table.word_arrays import Words

_BATCH_BYTES = 2 << 20


@dataclass(frozen=True)
class EncodedWords:
    file: bytes
    is_utf8: bool
    digest: str  # of the words, packed
    word_bytes: int


Encoder = Callable[[], Iterable[EncodedWords]]  # a task calls it, so that it makes them itself


@dataclass(frozen=True)
class JoinedWords(Done):
    chunks: list[tuple[str, int]]  # the hash of each chunk's words, and their bytes


def _as_file(kind: pa.DataType, *columns: pa.Array) -> bytes:
    import pyarrow.parquet as pq

    schema, out = pa.schema([("word", kind)]), pa.BufferOutputStream()
    plain = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(out, schema, compression="zstd", **plain) as writer:
        for column in columns:
            writer.write_table(pa.Table.from_arrays([column], schema=schema), len(column))
    return out.getvalue().to_pybytes()


def encode(groups: Iterable[Words], chunk_rows: int) -> Iterator[EncodedWords]:
    """The words start on a chunk's edge."""
    for words in word_arrays.regroup(groups, chunk_rows):
        file = _as_file(pa.binary(), word_arrays.narrowed(words, utf8=False))
        packed = word_arrays.pack(words)
        word_bytes = len(packed) - 4 * len(words)
        yield EncodedWords(file, word_arrays.is_utf8(words), digest(packed), word_bytes)


def _in_batches(groups: Iterable[EncodedWords]) -> Iterator[list[EncodedWords]]:
    batch, size = [], 0
    for group in groups:
        batch.append(group)
        if (size := size + len(group.file)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def save(folder: Location, name: str, groups: Encoder) -> Done:
    """For another task to join. Each range that is written is one batch to `load`."""
    written = []
    with (folder / name).create(staging=folder) as file:
        out = HashingWriter(file)
        for batch in _in_batches(groups()):
            out.write(msgspec.msgpack.encode(batch))
            written.append(out.cut(name))
    return Done(written)


def load(folder: Location, batch: HashedRange) -> list[EncodedWords]:
    return msgspec.msgpack.decode(batch.read(folder).data, type=list[EncodedWords])


def write(folder: Location, name: str, groups: Encoder, word_bytes: int) -> JoinedWords:
    chunks, is_utf8 = [], True
    with (folder / name).create(staging=folder, expected_size=word_bytes) as file:
        joiner = Joiner(out := HashingWriter(file))
        for group in groups():
            pages, footer = split(group.file)
            joiner.add_row_group([pages], footer)
            chunks.append((group.digest, group.word_bytes))
            is_utf8 &= group.is_utf8
        joiner.finish(_as_file(pa.string() if is_utf8 else pa.binary()))
    return JoinedWords([out.cut(name)], chunks)

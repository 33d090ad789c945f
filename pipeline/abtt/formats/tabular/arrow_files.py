"""Arrow IPC: the file format, which is also Feather, and the stream that `datasets` saves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from abtt.errors import InputError, printable
from abtt.formats.tabular.batches import Batches, read_batches
from abtt.storage.failures import comes_from_storage
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.reading import Reading
from abtt.table.request import Request


@contextmanager
def _opened(file: Location, is_stream: bool) -> Iterator[Any]:
    try:
        with file.open() as stream:
            yield (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(stream)
    except (pa.ArrowException, OSError, ValueError, MemoryError) as error:
        if comes_from_storage(error):
            raise
        raise InputError(
            f"the Arrow file {file} is truncated or damaged ({printable(str(error))[:200]})",
            CHECK_THE_FILE,
        ) from None


def batches_in(origin: Origin, spool: Location | None) -> Batches:
    file = origin.as_file(spool) if spool else origin.location
    is_stream = not origin.head.startswith(b"ARROW1")

    def batches(names: list[str] | None) -> Iterator[pa.RecordBatch]:
        with _opened(file, is_stream) as own:
            for batch in own if is_stream else map(own.get_batch, range(own.num_record_batches)):
                batch = batch if names is None else batch.select(names)
                batch.validate(full=True)  # Arrow trusts a file's offsets
                yield batch

    with _opened(file, is_stream) as reader:
        str(reader.schema.names)  # a damaged name fails here
        return Batches(str(origin), reader.schema, batches, origin.estimated_size)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    return read_batches(str(origin), "arrow", [batches_in(origin, spool)], request)

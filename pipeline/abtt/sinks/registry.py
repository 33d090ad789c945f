"""Which sink a destination asks for."""

import re

from abtt.errors import UsageError
from abtt.files.location import Location
from abtt.options import Options
from abtt.sinks.parquet_file import ParquetFile
from abtt.sinks.plain_files import Glove, Npy, Safetensors, Word2vecBinary, Word2vecText
from abtt.sinks.sink import Sink
from abtt.sinks.transform_file import TransformFile
from abtt.sinks.zarr_store import ZarrStore

SINKS: tuple[type[Sink], ...] = (
    ZarrStore,
    Word2vecBinary,
    Word2vecText,
    Glove,
    ParquetFile,
    Npy,
    Safetensors,
)


def _refuse_unwritable(dest: Location) -> None:
    if dest.is_http or dest.url.startswith("hf://"):
        raise UsageError(f"{dest} cannot be written to", "Give a path, or a URL such as s3://.")
    if re.match(r"(s3a?|gc?s)://.*//", dest.url):
        raise UsageError(f"{dest} has two slashes in a row", "Leave one out.")


def table_sink(dest: Location, options: Options) -> Sink:
    _refuse_unwritable(dest)
    wanted, stem = options.to_format, dest.name.lower().removesuffix(".gz")
    for sink in SINKS:
        if sink.format == wanted or (not wanted and stem.endswith(sink.suffix)):
            return sink(dest, options)
    raise UsageError(
        f"{repr(wanted) if wanted else dest} does not name a format that can be written",
        f"End it in {', '.join(sink.suffix for sink in SINKS)}, "
        f"or pass --to {'|'.join(sink.format for sink in SINKS)}.",
    )


def transform_sink(dest: Location, options: Options) -> Sink:
    _refuse_unwritable(dest)
    if dest.name.lower().endswith((*(sink.suffix for sink in SINKS), ".gz")):
        raise UsageError(f"{dest} is named like a table", "End a transform's name in .npz.")
    return TransformFile(dest, options)

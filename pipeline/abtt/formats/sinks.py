"""Which sink a destination asks for."""

import os
import re
from dataclasses import replace

from abtt.errors import UsageError
from abtt.formats.arrays.write import Npy, Safetensors
from abtt.formats.csv.write import Csv
from abtt.formats.delta.write import DeltaTable
from abtt.formats.jsonl.write import JsonLines
from abtt.formats.models.write import ModelFile
from abtt.formats.parquet.dataset import ParquetDataset
from abtt.formats.parquet.write import ParquetFile
from abtt.formats.sink import Sink
from abtt.formats.text.write import Glove, Word2vecText
from abtt.formats.transform_file import TransformFile
from abtt.formats.word2vec.write import Word2vecBinary
from abtt.formats.zarr.write import ZarrStore
from abtt.options import OPTIONS, Options
from abtt.options.records import WritingOptions
from abtt.storage.location import Location

SINKS: tuple[type[Sink], ...] = (
    ZarrStore,
    Word2vecBinary,
    Word2vecText,
    Glove,
    ParquetFile,
    ParquetDataset,
    Npy,
    Safetensors,
)
_TEXT_TABLES = (Csv, JsonLines)
_BY_SUFFIX: tuple[type[Sink], ...] = (*SINKS, *_TEXT_TABLES)
_BY_NAME: tuple[type[Sink], ...] = (*_BY_SUFFIX, DeltaTable, ModelFile)


def _writable(address: str | os.PathLike[str]) -> Location:
    dest = Location.parse(address)
    if address == "-":
        raise UsageError(
            "a result cannot go to standard output, where it could not be whole or absent",
            "Give a file's name; ./- is one called -.",
        )
    if dest.is_http or dest.url.startswith("hf://"):
        raise UsageError(f"{dest} cannot be written to", "Give a path, or a URL such as s3://.")
    if re.match(r"(s3a?|gc?s)://.*//", dest.url):
        raise UsageError(f"{dest} has two slashes in a row", "Leave one out.")
    return dest


def _stem(address: str | os.PathLike[str]) -> str:
    """A final slash asks for a data set, but not after another format's name, as in clean.zarr/."""
    stem = Location.parse(address).name.lower().removesuffix(".gz")
    named = stem.endswith(tuple(sink.suffix for sink in SINKS if not sink.can_keep_columns))
    return f"{stem}/" if os.fspath(address).endswith(("/", os.sep)) and not named else stem


def _refuse_name_of_a_table(dest: Location) -> None:
    """A model may end in .bin, as fastText's do, but another format's suffix would mislead."""
    for sink in _BY_SUFFIX:
        if sink.suffix != ModelFile.suffix and dest.name.lower().endswith(sink.suffix):
            raise UsageError(
                f"{dest} is named like a {sink.suffix} table, but --to model writes a model",
                "End a fastText model's name in .bin, and give a model's folder no suffix. "
                "For a table, leave out --to.",
            )


def _with_defaults(writing: WritingOptions, sink: type[Sink]) -> WritingOptions:
    """As the job's key has them, so that saying a default does not make another job."""
    # Kept columns are written as they are, so their tokens could not be changed.
    can_keep = sink.can_keep_columns and writing.replace_whitespace is None
    if can_keep and writing.keep_columns is None:
        writing = replace(writing, keep_columns=True)
    if writing.dtype == "float32" and not writing.keep_columns:
        writing = replace(writing, dtype=None)
    return replace(writing, to_format=sink.format) if sink in _TEXT_TABLES else writing


def table_sink(address: str | os.PathLike[str], options: Options) -> Sink:
    dest = _writable(address)
    wanted, stem = options.writing.to_format, _stem(address)
    if wanted == ModelFile.format:
        _refuse_name_of_a_table(dest)
    asked = frozenset(name for name in options.changed(OPTIONS) if options[name] is not False)
    for sink in _BY_NAME if wanted else _BY_SUFFIX:
        if sink.format == wanted or (not wanted and stem.endswith(sink.suffix)):
            writing = _with_defaults(options.writing, sink)
            return sink(dest, writing, options.committing, options.resources.chunk_rows, asked)
    raise UsageError(
        f"{repr(wanted) if wanted else dest} does not name a format that can be written",
        f"End it in {', '.join(sink.suffix for sink in _BY_SUFFIX)}, "
        f"or pass --to {'|'.join(sink.format for sink in _BY_NAME)}.",
    )


def transform_sink(address: str | os.PathLike[str], options: Options) -> Sink:
    dest = _writable(address)
    if dest.name.lower().endswith((*(sink.suffix for sink in _BY_SUFFIX), ".gz")):
        raise UsageError(f"{dest} is named like a table", "End a transform's name in .npz.")
    return TransformFile(dest, options.writing, options.committing)

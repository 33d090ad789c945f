"""Files with named columns that make up one table."""

from abtt.formats.csv import read as csv
from abtt.formats.folders.parts import PartFiles
from abtt.formats.jsonl import read as json_lines
from abtt.formats.parquet import read as parquet
from abtt.formats.tabular import arrow_files
from abtt.formats.tabular.batches import read_batches
from abtt.storage.origin import Origin
from abtt.table.reading import Reading
from abtt.table.request import Request


def read(parts: PartFiles, request: Request) -> Reading:
    name, files = str(parts.source), parts.files
    if parts.format == "parquet":
        return parquet.read_files(name, files, request)
    if parts.format == "csv":
        return csv.read_files(name, files, request)
    if parts.format == "jsonl":
        return json_lines.read_files(name, files, request)
    sources = [arrow_files.batches_in(Origin(file.location), None) for file in files]
    return read_batches(name, parts.format, sources, request, files)

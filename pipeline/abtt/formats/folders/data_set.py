"""Files with named columns that make up one table."""

from abtt.files.origin import Origin
from abtt.formats.folders.parts import Parts
from abtt.formats.reading import Reading
from abtt.formats.tabular import arrow_files, csv, json_lines, parquet
from abtt.formats.tabular.batches import read_batches
from abtt.options import Options


def read(parts: Parts, options: Options) -> Reading:
    name, files = str(parts.source), parts.files
    if parts.format == "parquet":
        return parquet.read_files(name, files, options)
    if parts.format == "csv":
        return csv.read_files(name, files, options)
    batches_in = arrow_files.batches_in if parts.format == "arrow" else json_lines.batches_in
    sources = [batches_in(Origin(file.location), None) for file in files]
    return read_batches(name, parts.format, sources, options, files)

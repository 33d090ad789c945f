"""Parquet files that make up one table."""

from abtt.formats.folders.parts import Parts
from abtt.formats.reading import Reading
from abtt.formats.tabular.parquet import read_files
from abtt.options import Options


def read(parts: Parts, options: Options) -> Reading:
    return read_files(str(parts.source), parts.files, options)

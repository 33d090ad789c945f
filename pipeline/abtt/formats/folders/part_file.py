"""A part of a data set, and its hive partition."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from abtt.storage.location import Location

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class PartFile:
    location: Location
    name: str = ""  # its path within the data set; empty for a file that stands alone
    partition: dict[str, str | None] = field(default_factory=dict)
    size: int = 0  # this and the version come from the folder's listing
    version: str | None = None  # changes with its content; None if the storage tells none
    log_schema: pa.Schema | None = None  # the whole table's, where it has a log
    deleted: bytes = b""  # a bit for each row, up to the last that the log has deleted
    batch: int | None = None  # files of two batches never share a task, so each keeps its moments
    rows_done: int | None = None  # by an earlier run, so that now it only tells the table's layout

    @property
    def stamp(self) -> str | None:
        return self.version and f"{self.size}-{self.version}"

    def are_live(self, first_row: int, rows: int) -> np.ndarray:
        start, skipped = divmod(first_row, 8)
        bits = np.frombuffer(self.deleted[start : start + rows // 8 + 2].ljust(1, b"\0"), np.uint8)
        return np.unpackbits(bits, count=skipped + rows)[skipped:] == 0


def hive_partition(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text == NULL_PARTITION else unquote(text) for key, text in pairs}


def partition_fields(files: list[PartFile]) -> list[pa.Field]:
    """Whole numbers where every value is written as one. Otherwise text, which loses nothing."""
    if files and (schema := files[0].log_schema):
        return list(map(schema.field, files[0].partition))
    fields = []
    for key in dict.fromkeys(key for file in files for key in file.partition):
        values = {file.partition.get(key) for file in files}
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", v) for v in values if v is not None)
        fields.append(pa.field(key, pa.int64() if whole else pa.string()))
    return fields


def with_partitions(
    table: pa.Table, fields: tuple[pa.Field, ...], file: PartFile | None
) -> pa.Table:
    for each in fields:
        value = pa.scalar(file and file.partition.get(each.name), pa.string()).cast(each.type)
        table = table.append_column(each, pa.repeat(value, len(table)))
    return table

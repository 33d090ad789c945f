"""Which files of a folder are the parts of a Parquet data set, and their hive partitions."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from abtt.files.location import Location

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class PartFile:
    location: Location
    name: str = ""  # its path within the data set; empty for a file that stands alone
    partition: dict[str, str | None] = field(default_factory=dict)


def _natural(name: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def _hive_partition(name: str) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(key): None if text == _NULL_PARTITION else unquote(text) for key, text in pairs}


def partition_fields(files: list[PartFile]) -> list[pa.Field]:
    """Whole numbers where every value is written as one. Otherwise text, which loses nothing."""
    fields = []
    for key in dict.fromkeys(key for file in files for key in file.partition):
        values = {file.partition.get(key) for file in files}
        whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", v) for v in values if v is not None)
        fields.append(pa.field(key, pa.int64() if whole else pa.string()))
    return fields


def part_files(folder: Location) -> list[PartFile]:
    """In order, without the markers and checksums that writers leave."""
    names = sorted((n for n in folder.files() if not re.search(r"(^|/)[._]", n)), key=_natural)
    return [PartFile(folder / name, name, _hive_partition(name)) for name in names]


def has_parts(folder: Location) -> bool:
    first = part_files(folder)[:3]
    return any(file.location.read_range(0, 4).tobytes() == b"PAR1" for file in first)

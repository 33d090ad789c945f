"""A task's items, and the lines of the published or the user's own files that hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError, human_size, quoted
from abtt.formats.side.rows import SAMPLE_LINES, Row, lines_of, splitter_for
from abtt.storage.location import Location

MAX_FILE_BYTES = 256_000_000
CLASS_NAMES = ("category", "class", "label", "group", "sentiment", "target", "topic", "type")


@dataclass(frozen=True)
class Dataset:
    """An item is two words or sentences and a score, a word and its class, or four words."""

    task: str
    name: str
    items: list[tuple[Any, ...]]
    groups: tuple[str, ...] = ()  # the totals that it counts towards


def numbered_lines(path: Any, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Only a line feed or a carriage return ends one."""
    location, size = Location.parse(path), 0
    for number, line in lines_of(location, MAX_FILE_BYTES):
        if (size := size + len(line)) > MAX_FILE_BYTES:
            raise InputError(f"{location} is over the limit of {human_size(MAX_FILE_BYTES)}")
        try:
            yield number, line.decode(encoding)
        except UnicodeDecodeError:
            raise InputError(
                f"{location}, line {number:,}, is not UTF-8", "Save it as UTF-8."
            ) from None


def rows_of(path: Any, least: int) -> list[Row]:
    """Fields by line, without the comments."""
    lines = [(number, line) for number, line in numbered_lines(path) if not line.startswith("#")]
    splitter = splitter_for([line for _, line in lines[:SAMPLE_LINES]], lambda f: len(f) >= least)
    return [(number, splitter.fields(line)) for number, line in lines]


def without_header(path: Any, items: list[Any], label: int, header: str) -> list[Any]:
    """A first line whose class no other line has may be a header, or a class of one."""
    if len(items) < 3 or any(item[label] == items[0][label] for item in items[1:]):
        return items
    if items[0][label].lower() not in CLASS_NAMES:
        raise InputError(
            f"the first line of {Location.parse(path)} may be a header, as no other line has the "
            f"class {quoted(items[0][label])}",
            f"Begin the file with a header that names its columns {header}.",
        )
    return items[1:]

"""Reads the items of each task, from the published files or from a user's own."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError, human_size
from abtt.evaluation.pair_columns import score_column, text_columns
from abtt.files.location import Location
from abtt.formats.side.rows import (
    SAMPLE_LINES,
    Row,
    as_number,
    bad_line,
    heading_of,
    lines_of,
    splitter_for,
)

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 256_000_000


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


def _rows(path: Any, least: int) -> list[Row]:
    """Fields by line, without the comments."""
    lines = [(number, line) for number, line in numbered_lines(path) if not line.startswith("#")]
    splitter = splitter_for([line for _, line in lines[:SAMPLE_LINES]], lambda f: len(f) >= least)
    return [(number, splitter.fields(line)) for number, line in lines]


def _scored_pairs(path: Any, wanted: str) -> list[tuple]:
    file = Location.parse(path)
    if not (rows := _rows(path, 3)):
        return []
    heading = heading_of(file, rows[:SAMPLE_LINES])
    rows, names, columns = rows[heading.rows :], heading.names, heading.columns
    numeric = [
        column
        for column, cells in enumerate(columns)
        if 2 * sum(as_number(cell) is not None for cell in cells) > sum(map(bool, cells))
    ]
    texts = text_columns(names, columns, numeric)
    if texts is None or (score := score_column(file, names, numeric, texts)) is None:
        header = "a header that names them, as in word1, word2 and score, if it has other columns"
        raise bad_line(file, *rows[0], f"{wanted}; and the file needs {header}")
    first, second = texts
    items = []
    for number, fields in rows:
        if not heading.fits(fields):
            raise bad_line(file, number, fields, wanted)
        if (value := as_number(fields[score])) is not None:
            items.append((fields[first], fields[second], value))
        elif fields[score]:  # an empty score marks an item that nobody rated
            raise bad_line(file, number, fields, wanted)
    return items


def read_similarity(path: Any) -> list[tuple]:
    return _scored_pairs(path, "two words and a score")


def read_sts(path: Any) -> list[tuple]:
    return _scored_pairs(path, "two sentences and a score, between tabs")


def read_categories(path: Any) -> list[tuple]:
    rows, word, label, width = _rows(path, 2), 0, 1, 2
    names = [name.lower() for name in rows[0][1]] if rows else []
    labels = [name for name in ("category", "class", "label") if name in names]
    if "word" in names and labels:
        word, label, width, rows = names.index("word"), names.index(labels[0]), len(names), rows[1:]
    for number, fields in rows:
        if len(fields) != width:
            raise bad_line(Location.parse(path), number, fields, "a word and its class")
    items = [(fields[word], fields[label]) for _, fields in rows if fields[word]]
    if len({word for word, _ in items}) < len({label for _, label in items}):
        raise InputError(
            f"{Location.parse(path)} has more classes than words",
            "Put the word first on each line.",
        )
    return without_header(path, items, label=1)


def without_header(path: Any, items: list[Any], label: int) -> list[Any]:
    """A first line whose class no other line has is a header, whatever its names."""
    if len(items) > 2 and all(item[label] != items[0][label] for item in items[1:]):
        log.warning("%s: the first line is taken for a header", Location.parse(path))
        return items[1:]
    return items


def read_analogies(path: Any) -> dict[str, list[tuple]]:
    """Questions by section. A line `: name` starts one."""
    sections: dict[str, list[tuple]] = {}
    section = ""
    for number, line in numbered_lines(path):
        if line.startswith(":"):
            section = line[1:].strip()
        elif not line.startswith("#"):
            fields = splitter_for([line], lambda f: len(f) == 4, " \t,;").fields(line)
            if len(fields) != 4:
                raise bad_line(
                    Location.parse(path), number, [line], "four words: a is to b as c is to d"
                )
            sections.setdefault(section, []).append(tuple(fields))
    return sections

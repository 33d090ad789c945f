"""Reads the items of each task, from the published files or from a user's own."""

import csv
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import mode
from typing import Any

from abtt.errors import InputError, human_size, quoted
from abtt.evaluation.pair_columns import score_column, text_columns
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.files.streams import Reader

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
    location = Location.parse(path)
    with expected_failures(location, reading=True):
        origin = Origin(location)
        origin.treat_as_text()
        with origin.open() as stream:
            reader, data = Reader(stream), bytearray()
            while not reader.at_end and len(data) <= MAX_FILE_BYTES:
                data += reader.read(1 << 20)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{location} is over the limit of {human_size(MAX_FILE_BYTES)}")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{location}, line {line:,}, is not UTF-8", "Save it as UTF-8.") from None
    lines = enumerate((line.rstrip("\r") for line in text.split("\n")), 1)
    return ((number, line) for number, line in lines if line.strip(" \t,;"))


def _fields(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    # Sentences between tabs hold bare quotes, which a CSV reader would run on with.
    cells = line.split("\t") if separator == "\t" else next(csv.reader([line], delimiter=separator))
    return [cell.strip() for cell in cells]


def rows_of(path: Any, least: int) -> list[tuple[int, list[str]]]:
    """Fields by line, split at the first separator that gives most lines enough of them."""
    lines = [(number, line) for number, line in numbered_lines(path) if not line.startswith("#")]
    sample = [line for _, line in lines[:200]]
    try:
        for separator in "\t;,: ":
            if 2 * sum(len(_fields(line, separator)) >= least for line in sample) > len(sample):
                break
        return [(number, _fields(line, separator)) for number, line in lines]
    except csv.Error as error:
        raise InputError(f"{Location.parse(path)} is not valid CSV ({error})") from None


def _number(text: str) -> float | None:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def bad_line(path: Any, number: int, fields: list[str], wanted: str) -> InputError:
    return InputError(
        f"{Location.parse(path)}, line {number:,}: {quoted(' | '.join(fields))} cannot be read",
        f"Each line needs {wanted}.",
    )


def _is_header(cells: list[str]) -> bool:
    """Names, or the numbers that pandas gives to unnamed columns."""
    named = [cell for cell in cells if cell]
    numbered = named == [str(n) for n in range(len(named))]
    return numbered or all(_number(cell) is None for cell in cells)


def _scored_pairs(path: Any, wanted: str) -> list[tuple]:
    rows = rows_of(path, 3)
    names = rows.pop(0)[1] if rows and _is_header(rows[0][1]) else []
    if not rows:
        return []
    width = mode(len(fields) for _, fields in rows[:200])
    sample = [row for row in rows[:200] if len(row[1]) == width]
    names = ([""] * width + names)[-width:] if names else []  # R does not name its row names
    columns = list(zip(*(fields for _, fields in sample), strict=True))
    numeric = [
        column
        for column, cells in enumerate(columns)
        if 2 * sum(_number(cell) is not None for cell in cells) > sum(map(bool, cells))
    ]
    texts = text_columns(names, columns, numeric)
    if (
        texts is None
        or (score := score_column(Location.parse(path), names, numeric, texts)) is None
    ):
        header = "a header that names them, as in word1, word2 and score, if it has other columns"
        raise bad_line(path, *sample[0], f"{wanted}; and the file needs {header}")
    first, second = texts
    items = []
    for number, fields in rows:
        if len(fields) != width:
            raise bad_line(path, number, fields, wanted)
        if (value := _number(fields[score])) is not None:
            items.append((fields[first], fields[second], value))
        elif fields[score]:  # an empty score marks an item that nobody rated
            raise bad_line(path, number, fields, wanted)
    return items


def read_similarity(path: Any) -> list[tuple]:
    return _scored_pairs(path, "two words and a score")


def read_sts(path: Any) -> list[tuple]:
    return _scored_pairs(path, "two sentences and a score, between tabs")


def read_categories(path: Any) -> list[tuple]:
    rows, word, label, width = rows_of(path, 2), 0, 1, 2
    names = [name.lower() for name in rows[0][1]] if rows else []
    labels = [name for name in ("category", "class", "label") if name in names]
    if "word" in names and labels:
        word, label, width, rows = names.index("word"), names.index(labels[0]), len(names), rows[1:]
    for number, fields in rows:
        if len(fields) != width:
            raise bad_line(path, number, fields, "a word and its class")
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
            splits = (_fields(line, separator) for separator in " \t,;")
            if not (fields := next((found for found in splits if len(found) == 4), None)):
                raise bad_line(path, number, [line], "four words: a is to b as c is to d")
            sections.setdefault(section, []).append(tuple(fields))
    return sections


READERS: dict[str, Callable[[Any], list[tuple]]] = {
    "similarity": read_similarity,
    "categorization": read_categories,
    "sts": read_sts,
}

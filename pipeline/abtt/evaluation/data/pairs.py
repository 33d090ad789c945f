"""Reads a file of scored pairs, and finds which columns hold the two texts and which the score."""

import re
from typing import Any

from abtt.errors import InputError
from abtt.evaluation.data.items import rows_of
from abtt.formats.side.rows import SAMPLE_LINES, as_number, bad_line, heading_of
from abtt.storage.location import Location

_UNRATED = ("", "NA", "N/A", "NaN", "nan", "NULL", "null", "None", "#N/A", "\\N")
_SCORE_NAMES = (r"^score$", r"score|similarity|relatedness|simlex999$|gold|human")


def _twins(names: list[str], among: list[int]) -> tuple[int, int] | None:
    """Such as word1 and word2, or sentence_A and sentence_B. Bare numbers name nothing."""
    places = {(names[i][:-1], names[i][-1:].lower()): i for i in reversed(among)}
    for i in among:
        end = {"1": "2", "a": "b"}.get(names[i][-1:].lower())
        if end and not names[i].isdigit() and (twin := places.get((names[i][:-1], end), 0)) > i:
            return i, twin
    return None


def _text_columns(
    names: list[str], columns: list[tuple[str, ...]], numeric: list[int]
) -> tuple[int, int] | None:
    """From a header and a sample of each column. None if it would be a guess."""
    texts = sorted({i for i, cells in enumerate(columns) if any(cells)} - set(numeric))
    if len(texts) < 2:  # the words are numbers themselves
        return (0, 1) if len(columns) == 3 and 2 in numeric else None
    if names and (pair := _twins(names, texts)):
        return pair
    first, second, *others = texts
    # Labels, such as parts of speech, may follow the score. They repeat more than the texts do.
    variety = [len(set(columns[i])) for i in texts]
    labels_follow = second == first + 1 and second + 1 in numeric
    if not others or (labels_follow and min(variety[:2]) >= max(variety[2:])):
        return first, second
    return None


def _are_ids(cells: tuple[str, ...]) -> bool:
    return all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _score_column(
    file: object, names: list[str], columns: list[tuple[str, ...]], candidates: list[int]
) -> int | None:
    for pattern in _SCORE_NAMES if names else ():
        if len(named := [i for i in candidates if re.search(pattern, names[i], re.I)]) == 1:
            return named[0]
    candidates = [i for i in candidates if not _are_ids(columns[i])] or candidates
    if len(candidates) > 1:
        raise InputError(
            f"column {candidates[0] + 1} or column {candidates[1] + 1} of {file} may be the score",
            "Name the right one 'score' in a header.",
        )
    return candidates[0] if candidates else None


def read_pairs(path: Any, wanted: str) -> list[tuple]:
    """Two texts and a score from each line. `wanted` says so in a refusal."""
    file = Location.parse(path)
    if not (rows := rows_of(path, 3)):
        return []
    heading = heading_of(file, rows[:SAMPLE_LINES])
    rows, names, columns = rows[heading.rows :], heading.names, heading.columns
    numeric = [
        column
        for column, cells in enumerate(columns)
        if 2 * sum(as_number(cell) is not None for cell in cells)
        > sum(cell not in _UNRATED for cell in cells)
    ]
    texts = _text_columns(names, columns, numeric)
    numbers = [column for column in numeric if column not in (texts or ())]
    if texts is None or (score := _score_column(file, names, columns, numbers)) is None:
        header = "a header that names them, as in word1, word2 and score, if it has other columns"
        raise bad_line(file, *rows[0], f"{wanted}; and the file needs {header}")
    first, second = texts
    items = []
    for number, fields in rows:
        if not heading.fits(fields):
            raise bad_line(file, number, fields, wanted)
        if (value := as_number(fields[score])) is not None:
            items.append((fields[first], fields[second], value))
        elif fields[score] not in _UNRATED:
            raise bad_line(file, number, fields, wanted)
    return items

"""Vocabulary lines that hold a number too: a count, score or row, beside the word."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from abtt.errors import InputError
from abtt.formats.side.rows import WORD_SEPARATORS, Splitter, splitter_for
from abtt.formats.tabular.columns import WORD_NAMES
from abtt.formats.text.numbers import is_number

_SAMPLE_LINES = 1000
_NUMBER = re.compile(r"[0-9]{1,30}")


def _parted(splitter: Splitter, number_first: bool, line: bytes) -> tuple[bytes, int | None]:
    text = line.decode(errors="surrogateescape")
    word, number = splitter.word_and_number(text, number_first)
    if splitter.separator[0] not in text:
        return line, None
    if not _NUMBER.fullmatch(number):
        # SentencePiece puts a tab and a score, such as -0 or -3.25, after each piece.
        piece, tab, score = line.rpartition(b"\t")
        return (piece, -1) if tab and is_number(score) and not number_first else (line, None)
    return word.encode(errors="surrogateescape"), int(number)


def _are_shuffled_rows(numbers: Iterator[int]) -> bool:
    """Whether they are 0 or 1 up to the last row in some other order, going by their sums."""
    count = total = squares = rises = last = 0
    for number in numbers:
        rises += count > 0 and number > last
        count, total, squares, last = count + 1, total + number, squares + number**2, number
    # Counts fall throughout, and gensim makes them up as n, n - 1, ... 1.
    tops = (count - 1, count) if rises else (count - 1,)
    return rises < count - 1 and any(
        (total, squares) == (top * (top + 1) // 2, top * (top + 1) * (2 * top + 1) // 6)
        for top in tops
    )


def _has_number(fields: list[str]) -> bool:
    return any(is_number(field.encode(errors="replace")) for field in fields[:1] + fields[-1:])


def column_under_header(name: object, lines: Iterator[bytes]) -> int | None:
    """The words' place, if tabs part columns under a header, as in the projector's metadata."""
    rows = [line.split(b"\t") for line in islice(lines, _SAMPLE_LINES) if line]
    if len(rows) < 2 or min(map(len, rows)) < 2 or any(map(is_number, rows[0])):
        return None
    names = [cell.decode(errors="replace").strip(' "').lower() for cell in rows[0]]
    columns = list(zip(*rows[1:], strict=False))[: len(names)]
    texts = [i for i, cells in enumerate(columns) if not all(is_number(c or b"0") for c in cells)]
    if len(texts) == 1 == sum(map(any, columns)):
        return None  # each line merely ends in a tab
    found = [i for i in texts if names[i] in WORD_NAMES] or texts
    if len(found) != 1 or len(rows[0]) != len(rows[1]):
        raise InputError(
            f"it is unclear which column of {name} holds the words",
            "Name each column in a header, and that one 'word', or remove the others.",
        )
    return found[0]


def word_beside_number(
    name: object, lines: Callable[[], Iterator[bytes]]
) -> Callable[[bytes], bytes] | None:
    """What gives a line's word, or None if each line is just a word."""
    sample = [line for line in islice(lines(), _SAMPLE_LINES) if line.strip()]
    texts = [line.decode(errors="surrogateescape") for line in sample]
    splitter = splitter_for(texts, _has_number, WORD_SEPARATORS)
    for number_first in (False, True):
        parted = partial(_parted, splitter, number_first)
        if sample and all(number is not None for _, number in map(parted, sample)):
            break
    else:
        return None
    if _are_shuffled_rows(number for _, number in map(parted, lines()) if number is not None):
        raise InputError(
            f"the lines of {name} hold row numbers, and are not in their order",
            "Sort the lines by number, or give a JSON map from each word to its row.",
        )
    return lambda line: parted(line)[0]

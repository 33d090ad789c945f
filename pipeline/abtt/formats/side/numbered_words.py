"""Vocabulary lines that hold a number too: a count or a row after the word, or a row before it."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from abtt.errors import InputError

_SAMPLE_LINES = 1000
_IN_FRONT = re.compile(rb" *+(\d{1,18})([\t ,;])(.*)", re.DOTALL)
_BEHIND = re.compile(rb"(.*?)(?:(?<![\t ])[\t ]++|([,;]))(\d{1,30}+)\s*+", re.DOTALL)


def _unquoted(word: bytes, separator: bytes | None) -> bytes:
    if separator not in (b",", b";"):
        return word
    from abtt.formats.tabular.csv_dialect import unquoted  # brings in Arrow's compute kernels

    return unquoted(word)


def _after_number(line: bytes) -> bytes:
    found = _IN_FRONT.fullmatch(line)
    return _unquoted(found[3], found[2]) if found else line


def _before_number(line: bytes) -> bytes:
    found = _BEHIND.fullmatch(line)
    return _unquoted(found[1], found[2]) if found else line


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


def word_beside_number(
    name: object, lines: Callable[[], Iterator[bytes]]
) -> Callable[[bytes], bytes] | None:
    """What gives a line's word, or None if each line is just a word."""
    sample = [line for line in islice(lines(), _SAMPLE_LINES) if line.strip()]
    for pattern, group, word_of in ((_BEHIND, 3, _before_number), (_IN_FRONT, 1, _after_number)):
        if sample and all(map(pattern.fullmatch, sample)):
            found = filter(None, map(pattern.fullmatch, lines()))
            if _are_shuffled_rows(int(match[group]) for match in found):
                raise InputError(
                    f"the lines of {name} hold row numbers, and are not in their order",
                    "Sort the lines by number, or give a JSON map from each word to its row.",
                )
            return word_of
    return None

"""Vocabulary lines that hold a number too: a count or a row after the word, or a row before it."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from abtt.errors import InputError
from abtt.formats.side.rows import WORD_SEPARATORS, Splitter, splitter_for

_SAMPLE_LINES = 1000
_NUMBER = re.compile(r"[0-9]{1,30}")


def _parted(splitter: Splitter, number_first: bool, line: bytes) -> tuple[bytes, int | None]:
    text = line.decode(errors="surrogateescape")
    word, number = splitter.word_and_number(text, number_first)
    if splitter.separator[0] not in text or not _NUMBER.fullmatch(number):
        return line, None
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


def word_beside_number(
    name: object, lines: Callable[[], Iterator[bytes]]
) -> Callable[[bytes], bytes] | None:
    """What gives a line's word, or None if each line is just a word."""
    sample = [line for line in islice(lines(), _SAMPLE_LINES) if line.strip()]
    texts = [line.decode(errors="surrogateescape") for line in sample]
    splitter = splitter_for(
        texts, lambda f: any(map(_NUMBER.fullmatch, f[:1] + f[-1:])), WORD_SEPARATORS
    )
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

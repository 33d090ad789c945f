"""Tells the text formats apart by their first lines."""

import re

from abtt.errors import InputError, quoted
from abtt.files.origin import Origin
from abtt.formats.reading import SAMPLE_ROWS
from abtt.formats.tabular.csv import best_separator
from abtt.formats.text.layout import commonest, trailing_numbers
from abtt.formats.text.lines import LINE_TOO_LONG, sample_lines
from abtt.formats.word2vec.binary import HEADER
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES

_SPACED_DECIMAL_COMMAS = re.compile(rb"[^;|\t]+( [-+]?\d+,\d+([eE][-+]?\d+)?){2} *")


def _sample(origin: Origin) -> list[bytes]:
    lines = sample_lines(origin.head, origin.is_whole, SAMPLE_ROWS)
    if not lines or len(lines[0]) >= MAX_LINE_BYTES:
        raise InputError(f"{origin}, line 1: {LINE_TOO_LONG}", CHECK_THE_FILE)
    return lines


def has_header(origin: Origin) -> bool:
    return HEADER.match(_sample(origin)[0]) is not None


def spaced_numbers(origin: Origin) -> int:
    """How many numbers, with spaces or tabs between them, end a usual line."""
    return commonest([trailing_numbers(line) for line in _sample(origin)[-8:]])


def is_csv(origin: Origin) -> bool:
    lines = _sample(origin)
    if all(_SPACED_DECIMAL_COMMAS.fullmatch(b"_" + line[-80:]) for line in lines[-3:]):
        raise InputError(
            f"{origin} has decimal commas between spaces, as in {quoted(lines[-1])}",
            "Save it with decimal points, or as CSV with semicolons.",
        )
    separator, separated = best_separator(origin)
    only_tabs = separator == b"\t" and origin.head.count(b"\t") > origin.head.count(b" ")
    return separated > (0 if only_tabs else spaced_numbers(origin))

"""Tells word2vec's binary files from its text files, which have the same header."""

import re

from abtt.formats.text.lines import LOOSE_NUMBER, sample_lines
from abtt.formats.word2vec.binary import HEADER
from abtt.storage.origin import Origin
from abtt.table.reading import SAMPLE_ROWS

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def is_binary(origin: Origin) -> bool:
    if not (header := HEADER.match(origin.head)):
        return False
    body, rows, dim = origin.head[header.end() :], int(header[1]), int(header[2])
    lines = sample_lines(body, origin.is_whole, SAMPLE_ROWS)
    # Tokens may hold any byte, so it is the ends of the lines that show text.
    numbers = re.compile(rb"(?:[ \t]+%s){%d}\Z" % (LOOSE_NUMBER, min(dim, 2)), re.IGNORECASE)
    if 2 * sum(numbers.search(line[-128:].rstrip()) is not None for line in lines) > len(lines):
        return False
    controls = _CONTROL.search(body[: 1 << 16])
    if controls or b"\xef\xbf\xbd" in body[:4096].decode(errors="replace").encode():
        return True
    # A few floats can happen to be printable: then the sizes have to work out.
    exact = rb"(?:[^ ]* .{%d}){%d}\n?" % (min(4 * dim, 4096), min(rows, 4096))
    return len(body) < 4096 and re.fullmatch(exact, body, re.DOTALL) is not None

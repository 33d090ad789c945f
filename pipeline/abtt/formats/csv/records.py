"""Where each CSV record ends, as the csv module finds it.

Arrow could cut the file itself, but it counts records and not lines, and it lets two words that
are a lone `"` join three rows without a sign. So it is given only whole, well-quoted records.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from abtt.table.limits import MAX_LINE_BYTES

csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
_ANY_BYTES = "latin-1"  # the csv module takes only text
_NUMBERS = re.compile(rb" *+\[?[-+.\d][-+.,\deE ]*+\]?")


@dataclass(frozen=True)
class Syntax:
    separator: bytes
    is_strict: bool = False  # its writer left no bare quote in a word
    quotes_all_text: bool = True  # if not, quotes that nothing calls for are part of a word
    has_escapes: bool = False  # in place of quotes, as in the text form of PostgreSQL's COPY
    width: int | None = None  # the cells in a row, once that is known

    def _next_row(self, lines: Iterator[bytes]) -> list[str]:
        texts = (line.decode(_ANY_BYTES) for line in lines)
        quoting: Literal[0, 3] = csv.QUOTE_NONE if self.has_escapes else csv.QUOTE_MINIMAL
        separator = self.separator.decode()
        return next(csv.reader(texts, delimiter=separator, quoting=quoting, strict=True))

    def cells(self, record: bytes) -> list[bytes]:
        """There are none if it cannot be read."""
        try:
            return [cell.encode(_ANY_BYTES) for cell in self._next_row(iter([record]))] or [b""]
        except csv.Error:
            return []

    def records(self, lines: Iterator[bytes]) -> Iterator[tuple[bytes | None, int]]:
        """Each with its count of lines. None stands for a quote that is never closed."""
        for line in lines:
            if self.has_escapes or b'"' not in line:
                yield line.rstrip(b"\r\n"), 1
            else:
                yield self._quoted_record(line, lines)

    def _quoted_record(self, first: bytes, rest: Iterator[bytes]) -> tuple[bytes | None, int]:
        taken = [first]

        def lines() -> Iterator[bytes]:
            size = 0
            while taken[-1] and (size := size + len(taken[-1])) <= 2 * MAX_LINE_BYTES:
                # The numbers after a line's last quote cannot change where the record ends.
                yield taken[-1][: taken[-1].rfind(b'"') + 2]
                taken.append(next(rest, b""))

        if self._has_lone_quote(first):
            return self._verbatim(first), 1
        try:
            text = "".join(self._next_row(lines()))
        except csv.Error:
            return self._verbatim(first) if len(taken) == 1 else None, len(taken)
        needs_quotes = len(taken) > 1 or any(special in text for special in '"\t\r')
        if not (needs_quotes or self.quotes_all_text):
            return self._verbatim(first), 1
        return b"".join(taken).rstrip(b"\r\n"), len(taken)

    def _has_lone_quote(self, line: bytes) -> bool:
        """With only numbers after it, it belongs to a word, and opens no cell of many lines."""
        if self.is_strict or line.count(b'"') % 2 == 0:
            return False
        _, *after = line.rstrip()[line.rfind(b'"') :].split(self.separator)
        if not (after and all(map(_NUMBERS.fullmatch, after))):
            return False
        # A line of prose may end in 1,250.
        is_row = line.count(self.separator) + 1 == self.width
        return is_row or self.separator != b"," or any(b"." in cell for cell in after)

    def _verbatim(self, line: bytes) -> bytes:
        """Quoted so that its own quotes are read as text."""
        cells = line.rstrip(b"\r\n").split(self.separator)
        return self.separator.join(
            b'"%s"' % cell.replace(b'"', b'""') if b'"' in cell else cell for cell in cells
        )

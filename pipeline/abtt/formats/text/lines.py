"""Cuts text into runs of whole lines, in bounded memory."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO, cast

import numpy as np

from abtt.errors import InputError, human_size, quoted
from abtt.storage.streams import Reader, Stream
from abtt.table import word_arrays
from abtt.table.limits import MAX_BLANK_BYTES, MAX_LINE_BYTES
from abtt.table.reading import Remark
from abtt.table.word_arrays import Words

LOOSE_NUMBER = rb"[-+]?(?:\d[\d.,eE+-]*+|\.\d++|nan|inf)"  # enough to tell a format by
LINE_TOO_LONG = f"the line is over the limit of {human_size(MAX_LINE_BYTES)}"
_OVERSHOOT = 1 << 16
_FEWEST_NUMBERS = 50
_NEWLINE = re.compile(b"\n")
_BLANK = b" \t\r\n,;|"  # a line of nothing but separators is blank too


def limiting_blank_lines(stream: BinaryIO, name: object) -> BinaryIO:
    """The same bytes, up to too long a run of blank lines: a small gzip can hold billions."""
    run = 0

    def readinto(buffer: Any) -> int:
        nonlocal run
        view = memoryview(buffer)[: MAX_BLANK_BYTES // 4]
        view = view[: stream.readinto(view)]  # type: ignore[attr-defined]
        if (room := MAX_BLANK_BYTES - run) < len(view) and _is_blank(view[: room + 1]):
            limit = human_size(MAX_BLANK_BYTES)
            raise InputError(
                f"{name} is over the limit of {limit} of blank lines in a row",
                "Check that this is the right file, and remove the blank lines.",
            )
        tail = bytes(view if _is_blank(view[-256:]) else view[-256:])
        blank = len(tail) - len(tail.rstrip(_BLANK))
        run = run + blank if blank == len(view) else blank
        return len(view)

    return cast(BinaryIO, Stream(readinto=readinto))


def _is_blank(data: memoryview) -> bool:
    return not bytes(data).strip(_BLANK)


def line_arrays(stream: BinaryIO, run_bytes: int, total: float = np.inf) -> Iterator[np.ndarray]:
    """Runs of about `run_bytes`, up to the last line that starts within `total` bytes.

    Only the last run may lack a final newline: at the end, or inside a line over the limit.
    They are arrays, since Python holds its lock while it copies or clears `bytes`.
    """
    reader, data = Reader(stream), np.empty(0, np.uint8)
    while total > 0:
        want = int(min(run_bytes, total))
        while not (cut := _line_end(data, want - 1)) and not reader.at_end:
            if len(data) > want + MAX_LINE_BYTES:
                yield data
                return
            if reader.is_damaged and (cut := data.tobytes().rfind(b"\n") + 1):
                break
            held, data = data, np.empty(max(want, len(data)) + _OVERSHOOT, np.uint8)
            data[: len(held)] = held
            data = data[: len(held) + reader.fill(data[len(held) :].data)]
        cut = cut or len(data)
        if not cut:
            return
        yield data[:cut]
        data, total = data[cut:].copy(), total - cut


def _line_end(data: np.ndarray, start: int) -> int:
    return found.end() if (found := _NEWLINE.search(data.data, start)) else 0


def line_runs(stream: BinaryIO, run_bytes: int) -> Iterator[bytes]:
    return map(bytes, line_arrays(stream, run_bytes))


def split_lines(data: np.ndarray) -> Words:
    """Each line with its newline, sharing the memory of `data`, which is not empty."""
    ends = np.flatnonzero(data[:-1] == ord("\n")) + 1
    return word_arrays.from_offsets(np.concatenate([[0], ends, [len(data)]]), data)


def ascii_minus(text: bytes) -> bytes:
    """Typeset text, and some locales, write the sign of a number as U+2212."""
    return text.replace("\N{MINUS SIGN}".encode(), b"-")


def sample_lines(head: bytes, is_whole: bool, count: int) -> list[bytes]:
    """The first lines that are not blank, without their line ends, to tell a layout by."""
    lines = ascii_minus(head).split(b"\n", 50 * count)
    if len(lines) > 1 and (not is_whole or len(lines) > 50 * count):
        lines.pop()
    return [line.rstrip(b"\r")[:MAX_LINE_BYTES] for line in lines if line.strip()][:count]


def usual_length(numbers: list[bytes]) -> int:
    """The characters, without a sign, that 99 in 100 of a sample reach. 0 if it is too small."""
    lengths = sorted(len(number.strip().lstrip(b"+-")) for number in numbers)
    return lengths[len(lengths) // 100] if len(lengths) >= _FEWEST_NUMBERS else 0


def unended_remarks(last_field: bytes, usual: int, position: int) -> list[Remark]:
    """Many writers leave out the final newline, so it takes a short last number to show a cut."""
    if not re.search(rb"[\d.]\Z", last_field):
        return []
    if len(last_field.strip().lstrip(b"+-")) >= usual:
        text = "the file has no final newline; if it was cut short, its last number may be too"
        return [Remark(position, "unended", text)]
    text = (
        f"the file seems truncated: it has no final newline, and its last number, "
        f"{quoted(last_field)}, is shorter than the others"
    )
    remedy = "Copy it again, or add the newline if it is whole. --skip-bad-rows drops that row."
    return [Remark(position, "bad", text, remedy)]

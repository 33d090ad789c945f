"""Finds where word2vec binary records end.

A token normally ends at its first space. But gensim writes tokens such as "New York" as they are,
and cutting one at its first space would shift the vector by a few bytes with no error. So where
a vector starts with text and a space, the other reading is weighed too.
"""

import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from abtt.kernel import record_ends
from abtt.table import word_arrays
from abtt.table.block import Block
from abtt.table.limits import MAX_TOKEN_BYTES

LOOKAHEAD = 512  # how far past its first space a token may go on
_TEXT_RUN = re.compile(rb"[^\x00-\x1f]*")
_PROBE_BYTES = 32
_SPACE, _NEWLINE = b" \n"


@dataclass(frozen=True)
class RecordShape:
    width: int  # bytes in a vector
    newlines: bool  # whether one follows each vector
    is_verbatim: bool = False  # --from names the format, so a wild value is no sign of damage

    @classmethod
    def of(cls, body: bytes, width: int) -> "RecordShape":
        followed: list[bool] = []
        position = 0
        while len(followed) < 9 and (space := body.find(b" ", position)) >= 0:
            position = space + 1 + width
            followed.append(body[position : position + 1] == b"\n")
        return cls(width, 2 * sum(followed) > len(followed))


def _plausible(vectors: np.ndarray) -> np.ndarray:
    """Shifted or textual bytes read as floats have wild exponents; trained values do not."""
    size = np.abs(vectors)
    with np.errstate(invalid="ignore"):
        return ((size == 0) | ((size > 1e-15) & (size < 1e7))).all(axis=-1)


def find_records(buffer: np.ndarray, layout: RecordShape, before: int, at_end: bool) -> np.ndarray:
    """The end of each whole record that starts before `before`; the first starts at 0."""
    ends = record_ends(buffer, layout.width, MAX_TOKEN_BYTES + 1)
    ends = ends[: np.searchsorted(ends, before) + 1]
    if len(ends) and len(doubtful := _doubtful(buffer, ends, layout)):
        ends = _weigh_each(buffer.tobytes(), ends[: doubtful[0]].tolist(), layout, before)
    return ends if at_end else ends[ends <= len(buffer) - LOOKAHEAD]


def _doubtful(buffer: np.ndarray, ends: np.ndarray, layout: RecordShape) -> np.ndarray:
    """Records whose vector starts like more of a token, and reads badly as it stands."""
    starts = ends - layout.width
    probes = sliding_window_view(buffer, min(_PROBE_BYTES, layout.width))[starts]
    stop = probes[np.arange(len(probes)), (probes <= _SPACE).argmax(axis=1)]
    rows = np.flatnonzero(stop >= _SPACE)
    sound = _plausible(sliding_window_view(buffer, layout.width)[starts[rows]].view("<f4"))
    if layout.newlines:
        sound &= buffer.take(ends[rows], mode="clip") == _NEWLINE
    return rows[~sound]


def _weigh_each(data: bytes, ends: list[int], layout: RecordShape, before: int) -> np.ndarray:
    def evidence(start: int) -> set[str]:
        end = start + layout.width
        signs = {
            "values": _plausible(np.frombuffer(data[start:end], "<f4")),
            "newline": layout.newlines and data[end : end + 1] == b"\n",
        }
        return {name for name, holds in signs.items() if holds}

    position = ends[-1] if ends else 0
    while position < before:
        start = data.find(b" ", position, position + MAX_TOKEN_BYTES + 2) + 1
        if not start or start + layout.width > len(data):
            break
        run = _TEXT_RUN.match(data, start, min(start + LOOKAHEAD, len(data) - layout.width))
        if run and b" " in run[0]:
            best = evidence(start)
            for space in re.finditer(b" ", run[0]):
                other = run.start() + space.end()
                if evidence(other) > best and _is_text(run[0][: space.end()]):
                    start, best = other, evidence(other)
        position = start + layout.width
        ends.append(position)
    return np.array(ends, np.int64)


def _is_text(data: bytes) -> bool:
    return "\ufffd" not in data.decode(errors="replace")


def wild_rows(vectors: np.ndarray) -> list[int]:
    """A byte lost or gained shifts the rest of its vector, so the last values tell."""
    last = np.ascontiguousarray(vectors[:, -16:])
    with np.errstate(invalid="ignore"):
        found = np.flatnonzero(np.abs(last) > 1e15)
    # Infinity makes a bad row, which can be skipped.
    return (found[np.isfinite(last.ravel()[found])] // last.shape[1]).tolist()


def damaged_row(block: Block) -> int | None:
    """The first row that lost or gained bytes leave: float bytes in a token, beside wild values."""
    _, data = word_arrays.offsets_and_data(block.words)
    for row in word_arrays.rows_of_bytes(block.words, data < 0x20).tolist():
        word = block.word(row)
        nearby = block.vectors[max(0, row - 1) : row + 1]
        wild = len(word) > 8 and not _is_text(word) and not _plausible(nearby).all()
        if wild or b"\0\0\0\0" in word:
            return row
    return None

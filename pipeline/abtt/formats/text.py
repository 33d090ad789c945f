"""word2vec text, fastText .vec and GloVe: a token and its numbers on each line."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abtt.errors import InputError, quoted
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.files.streams import Reader
from abtt.formats import words as tokens
from abtt.formats.block import Block, Chunking
from abtt.formats.limits import CHECK_THE_FILE, MAX_DIMENSION, MAX_LINE_BYTES, check_shape
from abtt.formats.lines import (
    BOM,
    LINE_TOO_LONG,
    line_runs,
    sample_lines,
    split_lines,
    unended_remark,
)
from abtt.formats.numbers import format_rows, is_fraction, is_number, parse_fields, parse_rows
from abtt.formats.reading import (
    SAMPLE_ROWS,
    Part,
    Piece,
    Reading,
    ReadOptions,
    Remark,
    fatal,
)
from abtt.formats.word2vec_binary import HEADER

_GAP = re.compile(rb"[ \t]+")
_COMMENTS = re.compile(rb"(?:#[^\n]*\n)*")
_VECTOR_INSIDE = re.compile(rb"(?:[ \t]+[+-]?\d*+\.\d++(?:[eE][+-]?\d++)?){3}")


@dataclass(frozen=True)
class Layout:
    dim: int
    separator: bytes
    has_words: bool


def trailing_numbers(line: bytes) -> int:
    """How many numbers end the line, leaving a first field for the token."""
    fields = _GAP.split(line.rstrip(), MAX_DIMENSION + 2)[1:]
    if len(fields) > MAX_DIMENSION + 1:
        return len(fields)
    return next(
        (n for n, field in enumerate(reversed(fields)) if not is_number(field)), len(fields)
    )


def _parse_odd_line(line: bytes, layout: Layout) -> tuple[bytes, np.ndarray] | str:
    """A line with mixed or doubled separators as a token and its values, or what is wrong."""
    dim = layout.dim
    fields = line.rsplit(None, dim)
    if layout.has_words and len(fields) == dim and line[:1].isspace():
        fields.insert(0, b"")
    values = parse_fields(fields[-dim:])
    if len(fields) != dim + layout.has_words or isinstance(values, bytes):
        found = trailing_numbers(line if layout.has_words else b"_ " + line)
        start = quoted(line.split(None, 1)[0] if line.split(None, 1) else line)
        if isinstance(values, bytes) and len(fields) > dim:
            return f"expected {dim} numbers after {start}, but {quoted(values)} is not a number"
        return f"ragged row: expected {dim} numbers for {start}, but the line ends in {found}"
    if not layout.has_words:
        return b"", values
    # A token keeps its own trailing spaces, unless the line is padded throughout.
    rest = line[len(fields[0]) :]
    gap = len(rest) - len(rest.lstrip())
    padded = b"  " in rest.lstrip()
    return (fields[0] if padded else line[: len(fields[0]) + gap - 1]), values


def _judge_tokens(piece: Piece, dim: int) -> Piece:
    """Numbers inside a token may be a row that has too many."""
    words = piece.block.words
    _, data = tokens.offsets_and_data(words)
    faults, remarks = {}, []
    for row in tokens.rows_of_bytes(words, (data == ord(" ")) | (data == ord("\t"))).tolist():
        word = piece.block.word(row)
        if _VECTOR_INSIDE.search(word):
            faults[row] = (
                f"ragged row: expected {dim} numbers for {quoted(word)}, but there are more"
            )
        elif trailing_numbers(word):
            text = (
                f"the token {quoted(word)} ends in a number; if that is a stray value, "
                "the row is ragged"
            )
            remarks.append(Remark(int(piece.positions[row]), "stray", text))
    return replace(piece, remarks=piece.remarks + remarks).without(faults)


def decode(data: bytes, layout: Layout) -> Piece:
    raw = split_lines(data)
    too_long = np.flatnonzero(tokens.lengths_of(raw) > MAX_LINE_BYTES + 1)
    remarks = [fatal(int(line), LINE_TOO_LONG) for line in too_long[:1]]
    if remarks:
        raw = raw[: too_long[0]]
    lines = pc.ascii_rtrim(raw.view(pa.large_string()), " \t\r\n").view(pa.large_binary())
    words, vectors, parsed = parse_rows(lines, layout.separator, layout.dim, layout.has_words)
    positions = np.flatnonzero(parsed)

    odd: dict[int, tuple[bytes, np.ndarray]] = {}
    unended = not remarks and not data.endswith(b"\n")
    for line in np.flatnonzero(~parsed & (tokens.lengths_of(lines) > 0)).tolist():
        result = _parse_odd_line(lines[line].as_py(), layout)
        if not isinstance(result, str):
            odd[line] = result
        else:
            cut = unended and line == len(lines) - 1
            remarks.append(
                Remark(line, "bad", f"the file is truncated: {result}" if cut else result)
            )
    if odd:
        positions = np.concatenate([positions, list(odd)])
        order = np.argsort(positions)
        every = words.to_pylist() + [word for word, _ in odd.values()]
        words, positions = tokens.from_list([every[row] for row in order]), positions[order]
        vectors = np.vstack([vectors, *(values for _, values in odd.values())])[order]
    if unended:
        remarks += unended_remark(data, len(lines) - 1)
    piece = Piece(Block(words, vectors), len(lines), positions, remarks)
    return _judge_tokens(piece, layout.dim)


@dataclass(frozen=True)
class _Range(Part):
    """The lines that start in [begin, stop)."""

    file: Location
    layout: Layout
    begin: int
    stop: int
    is_first: bool
    run_bytes: int

    def pieces(self) -> Iterator[Piece]:
        with self.file.open() as stream:
            start = self.begin
            if not self.is_first:
                stream.seek(start - 1)
                rest_of_line = next(line_runs(stream, 1), b"")
                # If that line is over the limit, the part in which it starts says so.
                if not rest_of_line.endswith(b"\n"):
                    return
                start += len(rest_of_line) - 1
            stream.seek(start)
            for run in line_runs(stream, self.run_bytes, self.stop - start):
                yield decode(run, self.layout)
            self.file.done_reading(stream, self.begin, self.stop - self.begin)


@dataclass(frozen=True)
class _Lines(Part):
    data: bytes
    layout: Layout

    def pieces(self) -> Iterator[Piece]:
        yield decode(self.data, self.layout)


def commonest(counts: list[int]) -> int:
    """A tie goes to the larger: then the other rows are refused, not read with a stray number."""
    tally = Counter(count for count in counts if count)
    return max(tally, key=lambda count: (tally[count], count), default=0)


def read(origin: Origin, options: ReadOptions, spool: Location) -> Reading:
    origin.treat_as_text()
    head = origin.head
    first = len(BOM) if head.startswith(BOM) else 0
    blank = re.compile(rb"(?:[ \t\r]*\n)*").match(head, first)
    header = HEADER.match(head, blank.end() if blank else first)
    sample = sample_lines(head[header.end() if header else first :], origin.is_whole, SAMPLE_ROWS)
    if any(len(line) >= MAX_LINE_BYTES for line in sample):
        raise InputError(f"{origin}: near its start, {LINE_TOO_LONG}", CHECK_THE_FILE)
    dim = commonest([trailing_numbers(line) for line in sample])
    # In a table of one dimension, two integers are a row unless the second is that dimension.
    is_row = header and dim == 1 != int(header[2]) and options.from_format != "word2vec-text"
    if options.from_format == "glove" or is_row:
        header = None
    elif options.from_format == "word2vec-text" and not header:
        raise InputError(f"{origin} has no header of rows and dimensions", "Try --from glove.")

    rows, has_words = None, True
    notes: tuple[str, ...] = ()
    if header:
        rows, first = int(header[1]), header.end()
        check_shape(origin, rows, int(header[2]))
        if dim and all(trailing_numbers(line) != int(header[2]) for line in sample):
            raise InputError(
                f"the header of {origin} declares {int(header[2])} dimensions, "
                f"but its rows have {dim} numbers",
                "Correct the first line, or remove it.",
            )
        dim = int(header[2])
    elif options.from_format != "glove":
        if labels := _column_labels(head, first, sample):
            notes = (f"the first line of {origin} is taken for column labels and left out",)
            first, sample = labels, sample[1:]
        if _is_bare_matrix(numbers := [line for line in sample if not line.startswith(b"#")]):
            dim, has_words = commonest([len(line.split()) for line in numbers]), False
            first += len(next(_COMMENTS.finditer(head[first:]))[0])
    if not dim:
        raise InputError(f"{origin}: its first lines do not end in numbers", CHECK_THE_FILE)
    check_shape(origin, rows, dim)
    tabs = sum(line.count(b"\t") - line.count(b" ") for line in sample) > 0
    layout = Layout(dim, b"\t" if tabs else b" ", has_words)
    size = origin.estimated_size

    def ranges(chunking: Chunking) -> Iterator[Part]:
        run_bytes = chunking.text_bytes(dim)
        step = run_bytes * chunking.blocks_per_part
        for begin in range(first, size, step):
            stop = min(begin + step, size)
            yield _Range(origin.location, layout, begin, stop, begin == first, run_bytes)

    def stream_parts(chunking: Chunking) -> Iterator[Part]:
        with origin.open() as stream:
            Reader(stream).read(first)
            for run in line_runs(stream, chunking.text_bytes(dim)):
                yield _Lines(run, layout)

    guess = int(size * max(1, head.count(b"\n")) / len(head))
    return Reading(
        str(origin),
        "word2vec-text" if header else "glove",
        dim,
        ranges if origin.is_plain else stream_parts,
        "shared" if origin.is_plain else "stream",
        estimated_rows=min(rows, 2 * guess) if rows else guess,
        declared_rows=rows,
        unit="line",
        first_position=head.count(b"\n", 0, first) + 1,
        files=(origin.location,) if origin.is_plain else (),
        has_words=has_words,
        warnings=notes,
    )


def _column_labels(head: bytes, first: int, sample: list[bytes]) -> int | None:
    """The end of a first line that only numbers the columns, as pandas writes it."""
    fields = sample[0].split() if len(sample) > 1 else []
    numbered = len(fields) > 1 and fields == [b"%d" % n for n in range(len(fields))]
    if numbered and any(map(is_fraction, sample[1].split())):
        return head.index(b"\n", head.index(sample[0], first)) + 1
    return None


def _is_bare_matrix(sample: list[bytes]) -> bool:
    """Numbers alone, as `numpy.savetxt` writes them. Integers in front are tokens."""
    firsts = [line.split(None, 1)[0] for line in sample]
    others = [line for line, field in zip(sample, firsts, strict=True) if not is_number(field)]
    # A word before a full row shows that the rows without one have empty tokens.
    width = commonest([len(line.split()) for line in sample if line not in others])
    if any(trailing_numbers(line) >= width for line in others):
        return False
    return len(others) <= len(firsts) // 10 and 2 * sum(map(is_fraction, firsts)) > len(firsts)


def encode(block: Block) -> bytes:
    rows = zip(block.words.to_pylist(), format_rows(block.vectors), strict=True)
    parts: list[Any] = [part for word, numbers in rows for part in (word, b" ", numbers, b"\n")]
    return b"".join(parts)

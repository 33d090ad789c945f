"""word2vec text, fastText .vec and GloVe: a token and its numbers on each line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from abtt.errors import quoted
from abtt.formats.text.layout import LineShape, sniff, trailing_numbers
from abtt.formats.text.lines import (
    LINE_TOO_LONG,
    ascii_minus,
    limiting_blank_lines,
    line_arrays,
    line_runs,
    split_lines,
    unended_remarks,
)
from abtt.formats.text.numbers import is_fraction, parse_fields, parse_rows
from abtt.formats.text.printing import format_rows
from abtt.formats.text.quoting import NAMED_FORMATS, without_quotes
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.storage.streams import Reader
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes
from abtt.table.limits import MAX_LINE_BYTES
from abtt.table.reading import Costs, ParsedBlock, Reading, Remark, Split, Undecoded, fatal
from abtt.table.request import Request

_VECTOR_INSIDE = re.compile(rb"(?:(?<![ \t])[ \t]++[+-]?\d*+\.\d++(?:[eE][+-]?\d++)?){3}")


def _parse_odd_line(line: bytes, layout: LineShape) -> tuple[bytes, np.ndarray] | str:
    """A line with mixed or doubled separators as a token and its values, or what is wrong."""
    dim = layout.dim
    fields = line.rsplit(None, dim)
    if layout.has_words and len(fields) == dim and line[:1].isspace():
        fields.insert(0, b"")
    values = parse_fields(list(map(ascii_minus, fields[-dim:])))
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


def _judge_tokens(parsed: ParsedBlock, layout: LineShape) -> ParsedBlock:
    """Numbers inside a token may be a row that has too many."""
    words = parsed.block.words
    _, data = word_arrays.offsets_and_data(words)
    faults, remarks = {}, []
    for row in word_arrays.rows_of_bytes(words, (data == ord(" ")) | (data == ord("\t"))).tolist():
        word = parsed.block.word(row)
        ragged = f"ragged row: expected {layout.dim} numbers for {quoted(word)}, but there are more"
        if _VECTOR_INSIDE.search(ascii_minus(word)):
            faults[row] = ragged
        # Where tabs part the values, a number after a space is no value.
        elif (layout.separator == b" " or b"\t" in word) and (count := trailing_numbers(word)):
            ending = ascii_minus(word).split()[-count:]
            is_stray = any(is_fraction(each) and not each.endswith(b".") for each in ending)
            if is_stray and not layout.is_verbatim:
                faults[row] = f"{ragged} (if that is the token, name the format: {NAMED_FORMATS})"
            else:
                text = f"the token {quoted(word)} ends in a number, which is kept as part of it"
                remarks.append(Remark(int(parsed.positions[row]), "stray", text))
    return replace(parsed, remarks=parsed.remarks + remarks).without(faults)


def decode(data: np.ndarray, layout: LineShape) -> ParsedBlock:
    raw = split_lines(data)
    too_long = np.flatnonzero(word_arrays.lengths_of(raw) > MAX_LINE_BYTES + 1)
    remarks = [fatal(int(line), LINE_TOO_LONG) for line in too_long[:1]]
    if remarks:
        raw = raw[: too_long[0]]
    lines = pc.ascii_rtrim(raw.view(pa.large_string()), " \t\r\n").view(pa.large_binary())
    words, vectors, is_plain = parse_rows(lines, layout.separator, layout.dim, layout.has_words)
    positions = np.flatnonzero(is_plain)

    odd: dict[int, tuple[bytes, np.ndarray]] = {}
    unended = not remarks and data[-1] != ord("\n")
    for line in np.flatnonzero(~is_plain & (word_arrays.lengths_of(lines) > 0)).tolist():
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
        words, positions = word_arrays.from_list([every[row] for row in order]), positions[order]
        vectors = np.vstack([vectors, *(values for _, values in odd.values())])[order]
    block = Block(words, vectors)
    if unended and len(lines) - 1 in positions[-1:]:
        last_field = re.split(rb"\s", data[-100:].tobytes())[-1]
        doubts = unended_remarks(last_field, layout.number_length, len(lines) - 1)
        remarks += doubts
        if any(doubt.kind == "bad" for doubt in doubts):
            block, positions = block.slice(0, len(block) - 1), positions[:-1]
    parsed = _judge_tokens(ParsedBlock(block, len(lines), positions, remarks), layout)
    return parsed if layout.is_verbatim else without_quotes(parsed, layout.quoting)


@dataclass(frozen=True)
class _Range(Split):
    """The lines that start in [begin, stop)."""

    file: Location
    layout: LineShape
    begin: int
    stop: int
    is_first: bool
    run_bytes: int

    def parse(self) -> Iterator[ParsedBlock]:
        with self.file.open_for_one_pass() as stream:
            start = self.begin
            if not self.is_first:
                stream.seek(start - 1)
                rest_of_line = next(line_runs(stream, 1), b"")
                # If that line is over the limit, the split in which it starts says so.
                if not rest_of_line.endswith(b"\n"):
                    return
                start += len(rest_of_line) - 1
            stream.seek(start)
            text = limiting_blank_lines(stream, self.file)
            for run in line_arrays(text, self.run_bytes, self.stop - start):
                yield decode(run, self.layout)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    start = sniff(origin, request)
    layout, first, rows = start.layout, start.first_byte, start.declared_rows
    head, dim, size = origin.head, layout.dim, origin.estimated_size

    def ranges(sizes: BlockSizes) -> Iterator[Split]:
        run_bytes = sizes.text_bytes(dim)
        step = run_bytes * sizes.blocks_per_split
        for begin in range(first, size, step):
            span = origin.offset + begin, origin.offset + min(begin + step, size)
            yield _Range(origin.location, layout, *span, begin == first, run_bytes)

    def stream_splits(sizes: BlockSizes) -> Iterator[Split]:
        with origin.open() as stream:
            Reader(stream).read(first)
            for run in line_arrays(limiting_blank_lines(stream, origin), sizes.text_bytes(dim)):
                yield Undecoded(partial(decode, run, layout))

    guess = int(size * max(1, head.count(b"\n")) / len(head))
    costs = Costs(held_copies=4) if origin.is_plain and origin.location.is_local else Costs()
    return Reading(
        str(origin),
        "glove" if rows is None else "word2vec-text",
        dim,
        ranges if origin.is_plain else stream_splits,
        "shared" if origin.is_plain else "stream",
        estimated_rows=min(rows, 2 * guess) if rows else guess,
        declared_rows=rows,
        unit="line",
        first_position=head.count(b"\n", 0, first) + 1,
        files=(origin.location,) if origin.is_plain else (),
        costs=costs,
        has_words=layout.has_words,
        warnings=start.warnings,
    )


def encode(block: Block) -> np.ndarray:
    newline, nothing = word_arrays.from_list([b"\n", b""])
    numbers = format_rows(block.vectors, " ")
    lines = pc.binary_join_element_wise(block.words, numbers, newline, nothing)
    return word_arrays.offsets_and_data(lines)[1]

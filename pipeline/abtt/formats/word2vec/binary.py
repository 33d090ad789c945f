"""word2vec binary: a header line, then each token, a space and its float32 values.

Records have no fixed size, so a split guesses where its first record starts. It is later shown
where the split before it ended, and is parsed again in the rare case that it guessed wrongly. So
the file is read in parallel, and still exactly.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np

from abtt.errors import InputError, human_size, quoted
from abtt.formats.word2vec.records import (
    LOOKAHEAD,
    RecordShape,
    damaged_row,
    find_records,
    wild_rows,
)
from abtt.kernel import copy_ranges, record_ends
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.storage.streams import Reader
from abtt.table import word_arrays
from abtt.table.block import Block, BlockSizes
from abtt.table.limits import CHECK_THE_FILE, MAX_TOKEN_BYTES, check_shape
from abtt.table.reading import ByteRange, Costs, Decoded, ParsedBlock, Reading, Remark, Split, fatal
from abtt.table.request import Request
from abtt.table.word_arrays import Words

HEADER = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*(?:\n|\Z)")
_LEAD_IN_RECORDS = 24
_SHORT_WORD_BYTES = 48  # on average
_SPACE, _NEWLINE = b" \n"


def _gather(buffer: np.ndarray, ends: np.ndarray, width: int, in_place: bool) -> np.ndarray:
    """The vectors that end there. `in_place` may move them to the front of `buffer`."""
    size, skip = len(ends) * width, -buffer.ctypes.data % 4  # floats must be aligned
    in_place = in_place and buffer.flags.writeable and bool((ends[:1] >= width + skip).all())
    rows = buffer[skip : skip + size] if in_place else np.empty(size, np.uint8)
    copy_ranges(buffer, ends - width, rows, np.arange(0, size, width), width)
    return rows.view("<f4").reshape(-1, width // 4)


def _decode(records: "_Records", in_place: bool) -> ParsedBlock:
    buffer, ends, layout, offset = records.buffer, records.ends, records.layout, records.offset
    starts = np.concatenate([[0], ends[:-1]])
    spaces = ends - layout.width - 1
    newline = (buffer[starts] == _NEWLINE) & (starts < spaces)
    if not layout.newlines:
        # In a file with no separators, a token made of newlines is just that.
        newline &= (starts + 1 < spaces) & (buffer[starts + 1] != _NEWLINE)
    words = word_arrays.from_ranges(buffer, starts + newline, spaces - starts - newline)
    block = Block(words, _gather(buffer, ends, layout.width, in_place), is_fresh=True)

    _, data = word_arrays.offsets_and_data(block.words)
    remarks = [
        Remark(
            int(row),
            "spaced",
            f"the token {quoted(block.word(row))} holds a space, which this format cannot mark; "
            "its end was inferred from the values after it",
        )
        for row in word_arrays.rows_of_bytes(block.words, data == _SPACE)
    ]
    if (row := damaged_row(block)) is not None:
        place = f"byte {offset + starts[row]:,}"
        remarks.append(fatal(row, f"the records are damaged or out of step near {place}"))
    elif not layout.is_verbatim and (wild := wild_rows(block.vectors)):
        problem = f"the vector of {quoted(block.word(wild[0]))} exceeds 1e15, so it seems damaged"
        remedy = f"{CHECK_THE_FILE} If such values are right, pass --from word2vec-binary."
        remarks.append(fatal(wild[0], problem, remedy))
    regular = (newline[1:] == layout.newlines).all()
    address = (offset + int(newline[0]),) if regular else None
    byte_range = (offset, offset + int(ends[-1]))
    return ParsedBlock(block, len(block), np.arange(len(block)), remarks, address, byte_range)


@dataclass(frozen=True, eq=False)
class _Records(Split):
    """Whole records that are found but not yet decoded, which a stream leaves to a task."""

    buffer: np.ndarray
    ends: np.ndarray
    layout: RecordShape
    offset: int  # in the file

    def parse(self) -> Iterator[ParsedBlock]:
        yield _decode(self, in_place=False)  # a cluster may run its task again


def _blocks(
    stream: BinaryIO, layout: RecordShape, offset: int, stop: float, block_bytes: int
) -> Iterator[Split]:
    """The records that start from `offset`, where the stream is, up to `stop`."""
    reader = Reader(stream)
    longest = MAX_TOKEN_BYTES + layout.width + LOOKAHEAD + 2
    carried = np.empty(0, np.uint8)
    while offset < stop:
        want = int(min(block_bytes, stop - offset))
        buffer = np.empty(max(want + longest, len(carried)), np.uint8)
        buffer[: len(carried)] = carried
        buffer = buffer[: len(carried) + reader.fill(buffer[len(carried) :].data)]
        ends = find_records(buffer, layout, want, reader.at_end)
        if not len(ends):
            reader.raise_damage()
            rest = buffer.tobytes()
            if reader.at_end and not rest.strip(b"\r\n"):
                return
            parsed = ParsedBlock.empty(layout.width // 4, _unfinished(rest, offset))
            yield Decoded([replace(parsed, byte_range=(offset, offset + len(rest)))])
            return
        yield _Records(buffer, ends, layout, offset)
        offset += int(ends[-1])
        carried = buffer[ends[-1] :].copy()
        del buffer  # so that the next block takes its memory


def _unfinished(rest: bytes, offset: int) -> Remark:
    token = rest.lstrip(b"\n").partition(b" ")[0]
    if len(token) > MAX_TOKEN_BYTES:
        limit = f"the limit of {MAX_TOKEN_BYTES:,} bytes"
        return fatal(0, f"the token at byte {offset:,} is over {limit}, so the file is damaged")
    return Remark(
        0,
        "bad",
        f"the file is truncated: it ends inside the record of {quoted(token)}",
        "Download or copy it again, or pass --skip-bad-rows to keep the rows before it.",
    )


def _guess_start(file: Location, layout: RecordShape, first: int, begin: int) -> int:
    """Where the first record at or after `begin` probably starts."""
    record = layout.width + 64
    origin = max(first, begin - _LEAD_IN_RECORDS * record)
    data = file.read_range(origin, begin - origin + record + LOOKAHEAD).tobytes()

    def walk(position: int, records: float) -> int:
        while records and origin + position < begin and (space := data.find(b" ", position)) >= 0:
            position, records = space + 1 + layout.width, records - 1
        return position

    position = 0
    if origin > first:
        # From a true separator, records follow closely. From a stray one they leave long gaps.
        candidates = [match.start() for match in re.finditer(b" ", data[:record])][:4096]
        position = min(candidates, key=lambda at: walk(at, 8) - at, default=0)
    return max(begin, origin + walk(position, np.inf))


@dataclass(frozen=True)
class _Range(Split):
    file: Location
    layout: RecordShape
    first: int  # the first record of the file
    begin: int
    stop: int
    block_bytes: int
    start: int | None = None

    def corrected(self, before: ByteRange | None, own: ByteRange | None) -> Split | None:
        guessed_wrongly = before and own and own[0] != before[1]
        return replace(self, start=before[1]) if before and guessed_wrongly else None

    def parse(self) -> Iterator[ParsedBlock]:
        start = self.start or _guess_start(self.file, self.layout, self.first, self.begin)
        # Even with no record of its own, the split must say where it took itself to start.
        yield replace(ParsedBlock.empty(self.layout.width // 4), byte_range=(start, start))
        with self.file.open_for_one_pass() as stream:
            stream.seek(start)
            for each in _blocks(stream, self.layout, start, self.stop, self.block_bytes):
                yield from [_decode(each, True)] if isinstance(each, _Records) else each.parse()
                del each


def _reread(
    file: Location, layout: RecordShape, address: tuple[int, ...], words: Words
) -> np.ndarray:
    sizes = word_arrays.lengths_of(words) + 1 + layout.width + layout.newlines
    ends = np.cumsum(sizes) - layout.newlines
    buffer = file.read_range(address[0], int(ends[-1]))
    return _gather(buffer, ends[ends <= len(buffer)], layout.width, in_place=True)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    header = HEADER.match(origin.head)
    if not header:
        raise InputError(
            f"{origin} does not start with word2vec's header of rows and dimensions",
            "Leave out --from, so that the format is told from the content.",
        )
    rows, dim, first = int(header[1]), int(header[2]), header.end()
    check_shape(origin, rows, dim)
    body = origin.head[first:]
    if header[0].endswith(b"\r\n") and body.count(b"\n") == body.count(b"\r\n") > 0:
        raise InputError(
            f"{origin} is binary, but was damaged by a conversion of its line ends to CRLF",
            "Copy it again in binary mode; in Git, mark it as binary.",
        )
    layout = replace(RecordShape.of(body, 4 * dim), is_verbatim=request.format is not None)
    size = origin.estimated_size
    room = (size - first) // (layout.width + 1)
    if origin.is_plain and rows > room + 1 and not (request.limit or request.skip_bad_rows):
        raise InputError(
            f"{origin} is truncated: its header declares {rows:,} rows of {dim} dimensions, "
            f"but its {human_size(size)} have room for only {room:,}",
            f"{CHECK_THE_FILE} --skip-bad-rows keeps the rows that are there.",
        )

    def ranges(sizes: BlockSizes) -> Iterator[Split]:
        block_bytes = sizes.block_bytes(dim)
        step = block_bytes * sizes.blocks_per_split
        for begin in range(first, size, step):
            stop = min(begin + step, size)
            yield _Range(origin.location, layout, first, begin, stop, block_bytes)

    def stream_splits(sizes: BlockSizes) -> Iterator[Split]:
        with origin.open() as stream:
            Reader(stream).read(first)
            yield from _blocks(stream, layout, first, np.inf, sizes.block_bytes(dim))

    reading = Reading(str(origin), "word2vec-binary", dim, stream_splits, "stream", rows, rows)
    if not origin.is_plain:
        return replace(reading, estimated_rows=min(rows, 2 * room))
    first_records = len(record_ends(np.frombuffer(body, np.uint8), layout.width, MAX_TOKEN_BYTES))
    has_short_words = len(body) < (first_records + 1) * (layout.width + _SHORT_WORD_BYTES)
    costs = Costs(held_copies=2) if origin.location.is_local and has_short_words else Costs()
    return replace(
        reading,
        splits=ranges,
        access="shared",
        estimated_rows=min(rows, room),
        reread=partial(_reread, origin.location, layout),
        files=(origin.location,),
        costs=costs,
    )


def header(rows: int, dim: int) -> bytes:
    return b"%d %d\n" % (rows, dim)


def encoded_size(rows: int, dim: int, word_bytes: int) -> int:
    return word_bytes + rows * (4 * dim + 2)


def encode(block: Block) -> np.ndarray:
    """Records with a newline after each vector, as the original tool writes them."""
    offsets, data = word_arrays.offsets_and_data(block.words)
    width = 4 * block.vectors.shape[1]
    padding = np.arange(len(block)) * (width + 2)
    spaces = offsets[1:] + padding
    out = np.empty(encoded_size(len(block), width // 4, len(data)), np.uint8)
    copy_ranges(data, offsets[:-1], out, offsets[:-1] + padding, np.diff(offsets))
    out[spaces] = _SPACE
    values = np.ascontiguousarray(block.vectors, "<f4").view(np.uint8).ravel()
    copy_ranges(values, np.arange(0, len(values), width), out, spaces + 1, width)
    out[spaces + 1 + width] = _NEWLINE
    return out

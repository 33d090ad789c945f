"""Words for tables that keep them in another file, or have none."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from abtt.errors import InputError, human_size
from abtt.formats.arrays.numpy_headers import MAGIC, may_be_npz, read_header, words_in
from abtt.formats.side.numbered_words import column_under_header, word_beside_number
from abtt.formats.text.lines import LINE_TOO_LONG, limiting_blank_lines, line_runs
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.storage.streams import Reader
from abtt.table import word_arrays
from abtt.table.block import BlockSizes
from abtt.table.keys import are_words
from abtt.table.limits import CHECK_THE_FILE, MAX_JSON_BYTES, MAX_LINE_BYTES, MAX_TOKEN_BYTES
from abtt.table.reading import Decoded, ParsedBlock, Reading, Split
from abtt.table.request import Request
from abtt.table.sidecar import sidecar_of

_FEWEST_IDS = 5  # a dimension may well be constant, or 0 and 1


@dataclass(frozen=True)
class Vocabulary:
    name: str
    size: int | None  # None: as many as there are rows
    tokens: Callable[[], Iterator[bytes]]
    warnings: tuple[str, ...] = ()
    from_tokenizer: bool = False

    @property
    def holds_words(self) -> bool:
        return self.from_tokenizer or are_words(self.tokens())

    def fitted_to(self, table: str, rows: int) -> "Vocabulary":
        """Models pad their tables, so only a tokenizer may differ a little from the row count."""
        if self.size in (None, rows):
            return self
        if not self.from_tokenizer or abs(rows - self.size) > max(1024, rows // 10):
            raise self.mismatch(table, f"{rows:,}")

        def padded() -> Iterator[bytes]:
            yield from islice(self.tokens(), rows)
            yield from (_unused(row) for row in range(self.size or 0, rows))

        fate = "spare rows are named <unused-ROW>" if rows > self.size else "the rest have no row"
        note = f"{table} has {rows:,} rows and its tokenizer {self.size:,} tokens; {fate}"
        return Vocabulary(self.name, rows, padded, (*self.warnings, note))

    def mismatch(self, table: str, rows: str) -> InputError:
        return InputError(
            f"{self.name} has {self.size:,} words, but {table} has {rows} rows",
            "The vocabulary needs one word a line for each row, in the same order, with no header.",
        )


def _unused(row: int) -> bytes:
    return b"<unused-%d>" % row


def read_json(source: Location | Origin) -> Any:
    with source.open() as stream:
        reader, data = Reader(stream), b""
        while not reader.at_end and len(data) <= MAX_JSON_BYTES:
            data += reader.read(1 << 22)
    if len(data) > MAX_JSON_BYTES:
        raise InputError(f"{source} is over the JSON limit of {human_size(MAX_JSON_BYTES)}")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON ({error})", CHECK_THE_FILE) from None


def _from_json(origin: Origin) -> Vocabulary:
    """A list of tokens, a map from token to row, or a Hugging Face tokenizer.json."""
    content = read_json(origin)
    try:
        is_tokenizer = isinstance(content, dict) and isinstance(content.get("model"), dict)
        entries = content["model"]["vocab"] if is_tokenizer else content
        if isinstance(entries, dict):
            by_row = {row: token for token, row in entries.items()}
        else:
            by_row = {row: e[0] if isinstance(e, list) else e for row, e in enumerate(entries)}
        if is_tokenizer:
            by_row |= {added["id"]: added["content"] for added in content.get("added_tokens") or []}
        elif sorted(by_row) != list(range(len(entries))):
            raise ValueError
        size = max(by_row) + 1
        if min(by_row) < 0 or size > 2 * len(by_row) + 1024:
            raise ValueError
        words = [
            by_row[row].encode(errors="surrogatepass") if row in by_row else _unused(row)
            for row in range(size)
        ]
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            f"{origin} is not a vocabulary",
            "Give a list of tokens, a map from each token to its row counted from 0, "
            "or a tokenizer.json.",
        ) from None
    return Vocabulary(str(origin), size, lambda: iter(words), from_tokenizer=is_tokenizer)


def tokens_of(array: np.ndarray) -> Iterator[bytes]:
    """Of an array of strings, bytes or integers."""
    for word in array.tolist():
        yield word if isinstance(word, bytes) else str(word).encode(errors="surrogatepass")


def _is_beyond_unicode(data: bytes, dtype: np.dtype) -> bool:
    return dtype.kind == "U" and np.frombuffer(data, f"{dtype.byteorder}u4").max() > sys.maxunicode


def _from_npy(origin: Origin) -> Vocabulary:
    shape, _, dtype, first = read_header(origin)
    if len(shape) != 1 or dtype.kind not in "USiu" or not 0 < dtype.itemsize <= 4 * MAX_TOKEN_BYTES:
        raise InputError(
            f"{origin} is not a plain array of strings", "Save the words with .astype(str)."
        )

    def words() -> Iterator[bytes]:
        step = max(1, (1 << 22) // dtype.itemsize)
        with origin.open() as stream:
            (reader := Reader(stream)).read(first)
            for done in range(0, shape[0], step):
                wanted = min(step, shape[0] - done) * dtype.itemsize
                data = reader.read(wanted)
                if len(data) < wanted or _is_beyond_unicode(data, dtype):
                    raise InputError(f"{origin} is truncated or damaged", CHECK_THE_FILE)
                yield from tokens_of(np.frombuffer(data, dtype))

    return Vocabulary(str(origin), sum(1 for _ in words()), words)


def _lines(origin: Origin) -> Iterator[bytes]:
    with origin.open() as stream:
        for run in line_runs(limiting_blank_lines(stream, origin), 1 << 20):
            found = run.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")
            if max(map(len, found)) > MAX_LINE_BYTES:
                raise InputError(f"{origin}: {LINE_TOO_LONG}", CHECK_THE_FILE)
            yield from found


def _cells(origin: Origin, column: int) -> Iterator[bytes]:
    rows = (line.split(b"\t") for line in _lines(origin))
    width = len(next(rows))
    for number, cells in enumerate(rows, 2):
        if len(cells) != width:
            problem = f"expected {width} fields, but it has {len(cells)}"
            raise InputError(f"{origin}, line {number:,}: {problem}", CHECK_THE_FILE)
        yield cells[column]


def _from_lines(origin: Origin, verbatim: bool) -> Vocabulary:
    lines = partial(_lines, origin)
    size = sum(1 for _ in lines())
    if not verbatim and (column := column_under_header(origin, lines())) is not None:
        note = f"{origin} has a header, and its column {column + 1} is taken for the words"
        return Vocabulary(str(origin), size - 1, partial(_cells, origin, column), (note,))
    word_of = None if verbatim else word_beside_number(origin, lines)
    if word_of is None:
        return Vocabulary(str(origin), size, lines)
    note = f"the lines of {origin} also hold a count, score or row number, which is left out"
    return Vocabulary(str(origin), size, lambda: map(word_of, lines()), (note,))


def read_vocabulary(
    location: Location, verbatim: bool = False, member: str | None = None
) -> Vocabulary:
    origin = Origin(location, member)
    if origin.head.startswith(MAGIC) and not verbatim:
        return _from_npy(origin)
    origin.treat_as_text()
    start = origin.head.lstrip()[:200]
    # "[PAD]" and "{" are tokens too; JSON has a quote next.
    opens_json = start[:1] in (b"{", b"[") and start[1:].lstrip()[:1] == b'"'
    is_json = opens_json and (".json" in location.name or b'":' in start or b'",' in start)
    return _from_json(origin) if is_json and not verbatim else _from_lines(origin, verbatim)


def vocabulary_for(table: Location | None, request: Request) -> Vocabulary:
    """--vocab, else the file that we write beside a table, else an .npz's, else row numbers."""
    if request.vocab:
        file = Location.parse(request.vocab)
        return read_vocabulary(file, member=words_in(file)[0])
    if table is None:  # it is in memory
        return _row_numbers("the table has no words")
    if not table.is_http and sidecar_of(table).exists_beside(table):
        return read_vocabulary(sidecar_of(table), verbatim=True)
    is_archive = request.member or (may_be_npz(table) and not table.is_dir())
    member, doubt = words_in(table, request.member) if is_archive else (None, "")
    if member:
        return read_vocabulary(table, member=member)
    return _row_numbers(f"{table} {doubt or 'has no words'}")


def _row_numbers(why: str) -> Vocabulary:
    note = f"{why}, so rows are named by number; --vocab FILE supplies them"
    return Vocabulary("row numbers", None, lambda: (b"%d" % row for row in count()), (note,))


def refuse_stacked_ids(source: object, rows: np.ndarray) -> None:
    """Stacked beside a matrix of floats, ids or labels become floats too. `rows` are its first."""
    is_whole = (rows == np.rint(rows)).all(axis=0)
    if is_whole.all():
        return
    for column, place in ((0, "first"), (-1, "last")):
        if is_whole[column] and len(np.unique(rows[:, column])) >= _FEWEST_IDS:
            raise InputError(
                f"the {place} column of {source} holds whole numbers, unlike the other "
                "dimensions, so it may be ids or labels",
                "Save the matrix without it. If it is a dimension, name the rows with --vocab.",
            )


def labelled(reading: Reading, vocabulary: Vocabulary) -> Reading:
    """Name the rows of a source whose row count shows only as it is decoded, so in one place."""

    def name(parsed: ParsedBlock, supply: Iterator[bytes], is_first: bool) -> ParsedBlock:
        if vocabulary.size is None and is_first:
            refuse_stacked_ids(reading.name, parsed.block.vectors)
        skipped = [remark.position for remark in parsed.remarks if remark.kind == "bad"]
        every = np.sort(np.concatenate([parsed.positions, skipped]))
        found = list(islice(supply, len(every)))
        if len(found) < len(every):
            raise vocabulary.mismatch(reading.name, "more")
        words = word_arrays.select(word_arrays.from_list(found), np.isin(every, parsed.positions))
        return replace(parsed, block=parsed.block.with_words(words), address=None)

    def splits(sizes: BlockSizes) -> Iterator[Split]:
        supply = vocabulary.tokens()
        blocks = (parsed for split in reading.splits(sizes) for parsed in split.parse())
        for number, parsed in enumerate(blocks):
            yield Decoded([name(parsed, supply, is_first=number == 0)])
        if vocabulary.size is not None and next(supply, None) is not None:
            raise vocabulary.mismatch(reading.name, "fewer")

    warnings = reading.warnings + vocabulary.warnings
    return replace(
        reading,
        splits=splits,
        access="stream",
        files=(),
        has_words=True,
        holds_words=vocabulary.holds_words,
        warnings=warnings,
    )

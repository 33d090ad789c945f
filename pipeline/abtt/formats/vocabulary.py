"""Words for tables that keep them in another file, or have none."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any

import numpy as np

from abtt.errors import InputError, human_size
from abtt.files.location import Location
from abtt.files.origin import Origin
from abtt.files.streams import Reader
from abtt.formats import words as tokens
from abtt.formats.block import Block, Chunking
from abtt.formats.limits import CHECK_THE_FILE, MAX_JSON_BYTES, MAX_LINE_BYTES
from abtt.formats.lines import BOM, LINE_TOO_LONG, line_runs, sample_lines
from abtt.formats.reading import Decoded, Part, Piece, Reading, ReadOptions

SIDECAR_SUFFIX = ".vocab.txt"


@dataclass(frozen=True)
class Vocabulary:
    name: str
    size: int | None  # None: as many as there are rows
    tokens: Callable[[], Iterator[bytes]]
    warnings: tuple[str, ...] = ()
    from_tokenizer: bool = False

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


def _from_lines(origin: Origin, verbatim: bool) -> Vocabulary:
    if not verbatim:
        origin.treat_as_text()
    sample = [line.rsplit(None, 1) for line in sample_lines(origin.head, origin.is_whole, 1000)]
    counted = not verbatim and bool(sample) and all(len(f) == 2 and f[1].isdigit() for f in sample)

    def lines() -> Iterator[bytes]:
        with origin.open() as stream:
            if not verbatim and origin.head.startswith(BOM):
                Reader(stream).read(len(BOM))
            for run in line_runs(stream, 1 << 20):
                found = run.replace(b"\r\n", b"\n").removesuffix(b"\n").split(b"\n")
                if max(map(len, found)) > MAX_LINE_BYTES:
                    raise InputError(f"{origin}: {LINE_TOO_LONG}", CHECK_THE_FILE)
                yield from ((w.rsplit(None, 1) or [w])[0] for w in found) if counted else found

    notes = (f"the lines of {origin} end in counts, which are left out",) if counted else ()
    return Vocabulary(str(origin), sum(1 for _ in lines()), lines, notes)


def read_vocabulary(location: Location, verbatim: bool = False) -> Vocabulary:
    origin = Origin(location)
    start = origin.head.removeprefix(BOM).lstrip()[:200]
    # "[PAD]" and "{" are tokens too; JSON has a quote next.
    opens_json = start[:1] in (b"{", b"[") and start[1:].lstrip()[:1] == b'"'
    is_json = opens_json and (".json" in location.name or b'":' in start or b'",' in start)
    return _from_json(origin) if is_json and not verbatim else _from_lines(origin, verbatim)


def sidecar_of(table: Location) -> Location:
    return Location(table.url + SIDECAR_SUFFIX)


def vocabulary_for(table: Location, options: ReadOptions) -> Vocabulary:
    """--vocab, else the file that we write beside a table, else row numbers."""
    if options.vocab:
        return read_vocabulary(Location.parse(options.vocab))
    if not table.is_http and sidecar_of(table).exists():
        return read_vocabulary(sidecar_of(table), verbatim=True)
    note = f"{table} has no words, so rows are named by number; --vocab FILE supplies them"
    return Vocabulary("row numbers", None, lambda: (b"%d" % row for row in count()), (note,))


def labelled(reading: Reading, vocabulary: Vocabulary) -> Reading:
    """Name the rows of a source whose row count shows only as it is decoded, so in one place."""

    def name(piece: Piece, supply: Iterator[bytes]) -> Piece:
        skipped = [remark.position for remark in piece.remarks if remark.kind == "bad"]
        every = np.sort(np.concatenate([piece.positions, skipped]))
        found = list(islice(supply, len(every)))
        if len(found) < len(every):
            raise vocabulary.mismatch(reading.name, "more")
        words = tokens.select(tokens.from_list(found), np.isin(every, piece.positions))
        return replace(piece, block=Block(words, piece.block.vectors), address=None)

    def parts(chunking: Chunking) -> Iterator[Part]:
        supply = vocabulary.tokens()
        for part in reading.parts(chunking):
            yield from (Decoded([name(piece, supply)]) for piece in part.pieces())
        if vocabulary.size is not None and next(supply, None) is not None:
            raise vocabulary.mismatch(reading.name, "fewer")

    warnings = reading.warnings + vocabulary.warnings
    return replace(
        reading, parts=parts, access="stream", files=(), has_words=True, warnings=warnings
    )

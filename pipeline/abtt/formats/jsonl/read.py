"""JSON Lines: an object on each line, whose keys are the columns.

The first lines tell which columns are the key and the vector, and only those are then parsed. The
others go to JSON Lines as they were written. A destination with typed columns needs types that hold
every row, so for it all the lines are looked at first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import msgspec
import pyarrow as pa

from abtt.errors import InputError, printable, quoted
from abtt.formats.folders.part_file import PartFile
from abtt.formats.jsonl.column_types import Seen, python_type
from abtt.formats.jsonl.objects import LINE, members_of, values_of
from abtt.formats.tabular.batches import Batches, read_batches
from abtt.formats.text.lines import LINE_TOO_LONG, limiting_blank_lines, line_runs
from abtt.storage.location import Location
from abtt.storage.origin import Origin
from abtt.table.limits import CHECK_THE_FILE, MAX_LINE_BYTES
from abtt.table.reading import Reading
from abtt.table.request import Request

_RUN_BYTES = 2 << 20
_SAMPLE_BYTES = 64 << 20  # while some column has had only nulls
T = TypeVar("T")


class _Run(NamedTuple):
    """Some whole lines."""

    origin: Origin
    lines_before: int
    text: bytes

    def fault(self, line: int, problem: object, remedy: str = CHECK_THE_FILE) -> InputError:
        place = f"{self.origin}, row {self.lines_before + line + 1:,}"
        return InputError(f"{place}: {printable(str(problem))[:200]}", remedy)

    def decoded(self, decode: Callable[[bytes], T]) -> Iterator[T]:
        for number, line in enumerate(self.text.split(b"\n")):
            try:
                if line.strip():
                    yield decode(line)
            except msgspec.ValidationError as error:
                remedy = "Each line needs an object, with a key and a vector like the first ones."
                raise self.fault(number, error, remedy) from None
            except (ValueError, RecursionError) as error:
                problem = f"it is not valid JSON ({getattr(error, 'msg', error)})"
                raise self.fault(number, problem) from None


def _runs(origin: Origin) -> Iterator[_Run]:
    before = 0
    with origin.open() as stream:
        for text in line_runs(limiting_blank_lines(stream, origin), _RUN_BYTES):
            run = _Run(origin, before, text)
            if len(text) > _RUN_BYTES + MAX_LINE_BYTES:
                raise run.fault(text.count(b"\n", 0, _RUN_BYTES), LINE_TOO_LONG)
            yield run
            before += text.count(b"\n")


def _seen_in(origins: list[Origin], is_sample: bool) -> Seen:
    rows, size = Seen(), 0
    for run in chain.from_iterable(map(_runs, origins)):
        try:
            rows.add(list(run.decoded(values_of)))
        except RecursionError:
            raise run.fault(0, "from here on, a value is nested too deeply") from None
        size += len(run.text)
        has_only_nulls = any(not column.kinds for column in rows.members.values())
        if is_sample and size >= (_SAMPLE_BYTES if has_only_nulls else _RUN_BYTES):
            break
    return rows


def _typed(run: _Run, decoder: msgspec.json.Decoder, dtype: pa.StructType) -> dict[str, pa.Array]:
    rows = list(run.decoded(partial(values_of, decoder=decoder)))
    try:
        return dict(zip(dtype.names, pa.array(rows, dtype).flatten(), strict=True))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise run.fault(0, f"here or further on, a value cannot be read ({error})") from None


def _as_written(run: _Run, names: list[str]) -> dict[str, pa.Array]:
    def cells_of(line: bytes) -> list[str | None]:
        members = members_of(line) | {LINE: line}
        cells = (bytes(members.get(name, b"null")).decode() for name in names)
        return [None if cell == "null" else cell for cell in cells]

    rows = list(run.decoded(cells_of)) if names else []
    return {name: pa.array([row[i] for row in rows], pa.json_()) for i, name in enumerate(names)}


def _source(origin: Origin, schema: pa.Schema) -> Batches:
    def batches(names: list[str] | None) -> Iterator[pa.RecordBatch]:
        wanted = schema if names is None else pa.schema(map(schema.field, names))
        texts = [field.name for field in wanted if field.type == pa.json_()]
        typed = pa.struct([field for field in wanted if field.name not in texts])
        decoder = msgspec.json.Decoder(python_type(typed))
        for run in _runs(origin):
            columns = _typed(run, decoder, typed) | _as_written(run, texts)
            yield pa.record_batch(columns, schema=wanted)

    return Batches(str(origin), schema, batches, origin.estimated_size // 3)


def _as_text(origin: Origin) -> Origin:
    origin.treat_as_text()
    origin.head = b""  # a folder may have thousands
    return origin


def _read(name: str, origins: list[Origin], request: Request, files: Sequence[PartFile]) -> Reading:
    keeps_lines = request.keeps_columns and request.keeps_lines
    needs_types = request.keeps_columns and not keeps_lines
    rows = _seen_in(origins, is_sample=not needs_types)
    if needs_types and rows.has_too_many_keys:
        raise InputError(
            f"the rows of {name} have too many different keys to make a column of each, "
            f"such as {quoted(list(rows.members)[-1])}",
            "Write .jsonl, or pass --no-keep-columns.",
        )
    fields = {key: seen.field(key) for key, seen in rows.members.items()}
    outer, _, inner = (request.vector_column or "").partition(".")
    member = rows.members.get(outer, Seen()).members.get(inner)
    if member and not needs_types:  # the object's other members are not parsed either
        fields[outer] = pa.field(outer, pa.struct([member.field(inner)]))
        request = replace(request, vector_column=outer)
    if keeps_lines:
        fields[LINE] = pa.field(LINE, pa.json_())
    sources = [_source(origin, pa.schema(fields.values())) for origin in origins]
    # Text often has more digits than were ever computed.
    return read_batches(name, "jsonl", sources, replace(request, keeps_digits=False), files)


def read(origin: Origin, request: Request, spool: Location) -> Reading:
    return _read(str(origin), [_as_text(origin)], request, ())


def read_files(name: str, files: Sequence[PartFile], request: Request) -> Reading:
    return _read(name, [_as_text(Origin(file.location)) for file in files], request, files)


def batches_in(origin: Origin, spool: Location | None) -> Batches:
    columns = _seen_in([_as_text(origin)], is_sample=False).members
    return _source(origin, pa.schema([seen.field(key) for key, seen in columns.items()]))

"""Reads the vectors of a user's queries."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from abtt.engine.strangers import refuse_strangers
from abtt.errors import InputError, UsageError, human_size, quoted
from abtt.evaluation.data.judgements import Grades
from abtt.jobs.session import Session, open_session
from abtt.options import Options
from abtt.sources.memory import as_arrow, is_dask_frame, is_frame
from abtt.table import word_arrays
from abtt.table.request import VECTORS_ONLY, Needs

T = TypeVar("T")
MAX_QUERY_BYTES = 256_000_000


@dataclass(frozen=True, eq=False)
class Queries:
    name: str
    rows: int  # of their table, judged or not
    first_id: bytes
    vectors: dict[bytes, np.ndarray]  # of the judged ones
    relevant: dict[bytes, Grades]  # to each of those
    missing: list[bytes]  # judged, but with no vector
    dim: int
    warnings: list[str]
    # How often the table holds each relevant document. The first `cover` finds that out.
    copies: dict[bytes, int] = field(default_factory=dict)

    @property
    def judged(self) -> int:
        return len(self.vectors) + len(self.missing)


def check_model(name: str, vectors: np.ndarray, session: Session) -> None:
    if (dim := vectors.shape[1]) != session.table.dim:
        raise InputError(
            f"{name} has {dim} dimensions, and {session.source.name} has {session.table.dim}",
            "Embed the queries with the documents' model, and leave them unprocessed.",
        )
    if session.options.gates.model_check:
        refuse_strangers(session.signature, vectors, name, "the documents'")


def read_queries(source: Any, judged: dict[bytes, Grades], options: Options) -> Queries:
    return _read(source, options, partial(_judged, judged), Needs())


def read_unjudged(source: Any, options: Options) -> tuple[str, np.ndarray]:
    """The table's name and all its vectors."""
    return _read(source, options, _every_row, VECTORS_ONLY)


def _read(source: Any, options: Options, take: Callable[[Session], T], needs: Needs) -> T:
    def read_with(attempt: Options) -> T:
        with open_session(source, attempt, fits=False, needs=needs) as session:
            return take(session)

    if is_frame(source) and not is_dask_frame(source):
        source = as_arrow(source)  # a stream can be read only once
    plain = Options().but(scheduler="threads", memory_limit=options.resources.memory_limit)
    return with_columns_of(options, plain, read_with)


def with_columns_of(options: Options, plain: Options, read_with: Callable[[Options], T]) -> T:
    """The source's column names apply to a further table too, where that has such columns."""
    by_id = plain.but(word_column=options.reading.word_column)
    *named, last = dict.fromkeys(
        [by_id.but(vector_column=options.reading.vector_column), by_id, plain]
    )
    refusal = None
    for attempt in named:
        with suppress(UsageError):  # its format has no columns
            try:
                return read_with(attempt)
            except InputError as error:
                refusal = error
    try:
        return read_with(last)
    except InputError as error:
        raise refusal or error from None


def _name_if_it_fits(session: Session, rows: int) -> str:
    name = session.source.name if session.source.place else "the table of queries"
    if (size := 4 * session.table.dim * rows) > MAX_QUERY_BYTES:
        raise InputError(
            f"the queries of {name} take {human_size(size)}, and the limit is "
            f"{human_size(MAX_QUERY_BYTES)}",
            "Give a sample of them.",
        )
    return name


def _every_row(session: Session) -> tuple[str, np.ndarray]:
    name = _name_if_it_fits(session, session.table.rows)
    return name, np.vstack([block.vectors.copy() for block in session.table.blocks()])


def _judged(judged: dict[bytes, Grades], session: Session) -> Queries:
    wanted, vectors = word_arrays.from_list(list(judged)), dict[bytes, np.ndarray]()
    table, warnings = session.table, session.runner.monitor.warnings
    name = _name_if_it_fits(session, min(table.rows, len(judged)))
    for block in table.blocks():
        for row in word_arrays.rows_among(block.words, wanted):
            first = vectors.setdefault(block.word(row), block.vectors[row].copy())
            if not np.array_equal(first, block.vectors[row]):
                raise InputError(
                    f"{name} has different vectors for the query {quoted(block.word(row))}",
                    "Keep one of them, or name the column of ids with --word-column.",
                )
    first_id = table.stored[0].words()[0].as_py()
    relevant = {query: {d: g for d, g in judged[query].items() if g > 0} for query in vectors}
    missing = [query for query in judged if query not in vectors]
    return Queries(name, table.rows, first_id, vectors, relevant, missing, table.dim, warnings)

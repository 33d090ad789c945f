"""Reads the vectors of a user's queries."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, human_size, quoted
from abtt.evaluation.judgements import Grades
from abtt.job.session import open_session
from abtt.options import Options
from abtt.table import word_arrays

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


def read_queries(source: Any, judged: dict[bytes, Grades], options: Options) -> Queries:
    """The documents' column names apply to the queries too, where these have such columns."""
    plain = Options(scheduler="threads", memory_limit=options.memory_limit)
    by_id = replace(plain, word_column=options.word_column)
    *named, last = dict.fromkeys(
        [replace(by_id, vector_column=options.vector_column), by_id, plain]
    )
    refusal = None
    for attempt in named:
        with suppress(UsageError):  # its format has no columns
            try:
                return _read_queries(source, judged, attempt)
            except InputError as error:
                refusal = error
    try:
        return _read_queries(source, judged, last)
    except InputError as error:
        raise refusal or error from None


def _read_queries(source: Any, judged: dict[bytes, Grades], options: Options) -> Queries:
    wanted, vectors, repeated = word_arrays.from_list(list(judged)), dict[bytes, np.ndarray](), []
    with open_session(source, options, fits=False) as session:
        table, warnings = session.table, session.runner.monitor.warnings
        name = session.source.name if session.source.place else "the table of queries"
        if (size := 4 * table.dim * min(table.rows, len(judged))) > MAX_QUERY_BYTES:
            raise InputError(
                f"the judged queries of {name} take {human_size(size)}, and the limit is "
                f"{human_size(MAX_QUERY_BYTES)}",
                "Give a sample of them.",
            )
        for block in table.blocks():
            for row in word_arrays.rows_among(block.words, wanted):
                if block.word(row) in vectors:
                    repeated.append(block.word(row))
                else:
                    vectors[block.word(row)] = block.vectors[row].copy()
        first_id = table.stored[0].words()[0].as_py()
    if repeated:
        warnings.append(
            f"{len(repeated):,} row(s) of {name} repeat a judged query's id, such as "
            f"{quoted(repeated[0])}; the first row is used"
        )
    relevant = {query: {d: g for d, g in judged[query].items() if g > 0} for query in vectors}
    missing = [query for query in judged if query not in vectors]
    return Queries(name, table.rows, first_id, vectors, relevant, missing, table.dim, warnings)

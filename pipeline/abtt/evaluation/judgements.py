"""Reads a user's queries, and the judgements of which documents are relevant to them."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, human_size, quoted
from abtt.evaluation.items import numbered_lines
from abtt.files.location import Location
from abtt.formats.side.rows import SAMPLE_LINES, as_number, bad_line, splitter_for
from abtt.job.session import open_session
from abtt.options import Options
from abtt.table import word_arrays

MAX_QUERY_BYTES = 256_000_000
_LAYOUTS = "a query's id, a document's id and a whole grade, or TREC's four columns"

Grades = dict[bytes, int]  # by the document's id


def read_qrels(path: Any) -> dict[bytes, Grades]:
    """By the query's id, from BEIR's three columns or TREC's four."""
    file, lines = Location.parse(path), numbered_lines(path)
    if not (sample := list(islice(lines, SAMPLE_LINES))):
        raise InputError(f"{file} has no judgements", "Check the file.")
    splitter = splitter_for([line for _, line in sample], lambda f: len(f) in (3, 4), "\t ,;")
    first = splitter.fields(sample[0][1])
    if len(first) not in (3, 4):
        raise bad_line(file, sample[0][0], first, _LAYOUTS)
    has_header = as_number(first[-1]) is None
    if has_header and not re.match(r"q|topic", first[0], re.IGNORECASE):
        raise bad_line(file, sample[0][0], first, f"{_LAYOUTS}, with the query first")
    judged: dict[bytes, Grades] = {}
    for number, line in chain(sample[has_header:], lines):
        fields = splitter.fields(line)
        grade = as_number(fields[-1]) if len(fields) == len(first) and all(fields) else None
        if grade is None or not grade.is_integer():
            raise bad_line(file, number, fields, _LAYOUTS)
        grades = judged.setdefault(fields[0].encode(), {})
        if grades.setdefault(fields[-2].encode(), int(grade)) != grade:
            raise InputError(
                f"{file}, line {number:,}: the document {quoted(fields[-2])} already has another "
                f"grade for the query {quoted(fields[0])}",
                "Keep one of them.",
            )
    if not any(grade > 0 for grades in judged.values() for grade in grades.values()):
        raise InputError(f"{file} judges no document relevant", "Give those a grade of 1 or more.")
    return judged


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

"""Reads the judgements of which documents are relevant to which queries."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from abtt.errors import InputError, UsageError, quoted
from abtt.evaluation.data.items import numbered_lines
from abtt.formats.detect import table_batches
from abtt.formats.side.rows import SAMPLE_LINES, Row, as_number, bad_line, heading_of, splitter_for
from abtt.sources.memory import batches_of, is_frame
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location

Grades = dict[bytes, int]  # by the document's id

_LAYOUTS = "a query's id, a document's id and a whole grade, or TREC's four columns"
_KINDS = "Give a path, a data frame, or {query: {document: grade}}."
_COMMENT = re.compile(r"#\B")  # an id may be a hashtag
# Names in lower case and without punctuation. Beside query_id, query holds the text.
_QUERY, _ID = "(q|query|topic|question)", "(id|idx|no|num|number)"
_DOCUMENT = "(c|d|p|corpus|doc|document|passage|article|product|item)"
_ROLES = (
    (_QUERY + _ID, _QUERY, "(q|topic).*"),
    (_DOCUMENT + _ID, _DOCUMENT),
    ("q?rel|relevan(t|ce(score|grade|label|level)?)|grade|label|judge?ment|rating", "score"),
)
_FILLER = re.compile(r"|unnamed\d+|index(level\d+)?|nulldaskindex|iter(ation)?|q?0")


def _by_name(file: object, header: list[str]) -> list[int]:
    """The columns of the query, the document and the grade."""
    plain = (re.sub("[^a-z0-9]", "", name.lower()) for name in header)
    names = {i: name for i, name in enumerate(plain) if not _FILLER.fullmatch(name)}

    def column_of(patterns: tuple[str, ...]) -> int | None:
        found = ([i for i in names if re.fullmatch(each, names[i])] for each in patterns)
        return next((columns[0] for columns in found if len(columns) == 1), None)

    named = list(map(column_of, _ROLES))
    others = [i for i in names if i not in named]
    if None in named[1:] and named[0] is not None and len(names) == 3:
        named = [others.pop(0) if i is None else i for i in named]
    if len(columns := [i for i in dict.fromkeys(named) if i is not None]) < 3:
        raise InputError(
            f"it is unclear which columns of {file} hold the query, the document and the grade",
            f"Name them query-id, corpus-id and score. It has {quoted(', '.join(header))}.",
        )
    return columns


def _by_place(columns: list[tuple[str, ...]]) -> list[int]:
    """With no header, a fourth column is TREC's iteration, or else a row number in front."""
    if len(columns) == 3:
        return [0, 1, 2]
    is_zero = [set(column) <= {"0", "Q0"} for column in columns]
    if is_zero[1]:
        return [0, 2, 3]
    if is_zero[3] and len(set(columns[1])) >= len(set(columns[2])):  # as ir_datasets exports them
        return [0, 1, 2]
    return [1, 2, 3] if columns[0] == tuple(map(str, range(len(columns[0])))) else [0, 2, 3]


def _has_grade(fields: list[str]) -> bool:
    return len(fields) > 2 and any(as_number(field) is not None for field in fields)


def _from_text(file: Location, path: Any) -> Iterator[Row]:
    lines = (each for each in numbered_lines(path) if not _COMMENT.match(each[1]))
    if not (sample := list(islice(lines, SAMPLE_LINES))):
        return
    splitter = splitter_for([line for _, line in sample], _has_grade, "\t,;| ")
    rows = [(number, splitter.fields(line)) for number, line in sample]
    heading = heading_of(file, rows)
    if not heading.names and len(heading.columns) not in (3, 4):
        odd = next((row for row in rows if len(row[1]) not in (3, 4)), rows[0])
        raise bad_line(file, *odd, f"{_LAYOUTS}; and other columns need a header")
    places = _by_name(file, heading.names) if heading.names else _by_place(heading.columns)
    for number, line in chain(sample[heading.rows :], lines):
        if not heading.fits(fields := splitter.fields(line)):
            raise bad_line(file, number, fields, _LAYOUTS)
        yield number, [fields[place] for place in places]


def _from_batches(file: object, batches: Iterator[pa.RecordBatch]) -> Iterator[list[str]]:
    for batch in batches:
        try:
            columns = [batch[i].cast(pa.string()) for i in _by_name(file, batch.schema.names)]
        except pa.ArrowException as error:
            problem = f"the judgements in {file} cannot be read ({quoted(str(error))})"
            raise InputError(problem, f"Each row needs {_LAYOUTS}.") from None
        yield from map(list, zip(*(c.fill_null("").to_pylist() for c in columns), strict=True))


def _ending(ids: Iterable[bytes]) -> bytes:
    """What each id ends in if pandas took the column for floats, and wrote 12 as 12.0."""
    return b".0" if all(re.fullmatch(rb"\d{1,15}\.0", each) for each in ids) else b""


def _from_mapping(judged: Mapping[Any, Any]) -> Iterator[list[str]]:
    for query, grades in judged.items():
        if not isinstance(grades, Mapping):
            raise UsageError("qrels has no grades", _KINDS)
        for document, grade in grades.items():
            yield [f.decode() if isinstance(f, bytes) else str(f) for f in (query, document, grade)]


def read_qrels(source: Any) -> dict[bytes, Grades]:
    """By the query's id. `source` is a path, a data frame, or such a dictionary."""
    if isinstance(source, Mapping):
        return _judged("qrels", enumerate(_from_mapping(source), 1))
    if is_frame(source):
        return _judged("qrels", enumerate(_from_batches("qrels", batches_of(source).read(None)), 1))
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"qrels is of type {type(source).__name__}", _KINDS)
    with expected_failures(file := Location.parse(source), reading=True):
        if batches := table_batches(file):
            return _judged(file, enumerate(_from_batches(file, batches), 1))
        return _judged(file, _from_text(file, source), "line")


def _judged(file: object, rows: Iterable[Row], unit: str = "row") -> dict[bytes, Grades]:
    judged: dict[bytes, Grades] = {}
    for number, fields in rows:
        query, document, grade = fields[0], fields[1], as_number(fields[2])
        if not query or not document or grade is None or not grade.is_integer():
            raise bad_line(file, number, fields, _LAYOUTS, unit)
        grades = judged.setdefault(query.encode(), {})
        if grades.setdefault(document.encode(), int(grade)) != grade:
            raise InputError(
                f"{file}, {unit} {number:,}: the document {quoted(document)} already has "
                f"another grade for the query {quoted(query)}",
                "Keep one of them.",
            )
    if not judged:
        raise InputError(f"{file} has no judgements", "Check the file.")
    if not any(grade > 0 for grades in judged.values() for grade in grades.values()):
        raise InputError(f"{file} judges no document relevant", "Give those a grade of 1 or more.")
    of_query, of_document = _ending(judged), _ending(chain(*judged.values()))
    return {
        query.removesuffix(of_query): {d.removesuffix(of_document): g for d, g in grades.items()}
        for query, grades in judged.items()
    }

"""Names the rows of a table that do not belong."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO, Any, Unpack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from abtt import keywords
from abtt.api.embeddings import places_of
from abtt.engine.findings import KINDS, Judge, Sampling
from abtt.engine.runner import ignore
from abtt.errors import UsageError
from abtt.evaluation.findings import ADVICE
from abtt.evaluation.neighbours import as_text
from abtt.evaluation.room import to_check
from abtt.jobs.session import OPENING, Session, open_session
from abtt.maths.blas import single_threaded
from abtt.options import Options
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import Source
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.storage.small import copy_whole, refuse_existing
from abtt.table.request import VECTORS_ONLY

Write = Callable[[pa.Table], object]
_NEEDS = replace(VECTORS_ONLY, wants_words=True, wants_ids=True, allows_non_finite=True)
_SUFFIXES = (".parquet", ".csv", ".jsonl")
_EXAMPLES = 5


@takes_storage_options
def check(
    source: Any,
    *,
    rows: Any = None,
    overwrite: bool = False,
    transform: keywords.PathLike | keywords.AnyTransform | None = None,
    **options: Unpack[keywords.Open],
) -> dict[str, Any]:
    """Find the rows that are another model's, zero, null, not finite, copies or of odd length.

    The result's `findings` has a `kind`, a count of `rows` and some `examples` for each. `rows`
    names a .parquet, .csv or .jsonl file for all of them. With a `transform`, the model that it
    was fitted on is the right one; otherwise that of most rows is.
    """
    checked = Options.of({**options, "transform": transform}, (*OPENING, "transform"), "abtt.check")
    if (given := SideInputs(checked).transform) and not given.signature:
        raise UsageError(
            "the transform has no signature of its model, so it cannot say which rows belong",
            "Leave out --transform, to compare the rows with each other.",
        )
    sides = (checked.fitting.transform, checked.reading.vocab)
    if dest := rows and Location.parse(rows):
        if any(place.contains(dest) for place in places_of(source, *sides)):
            raise UsageError(f"{dest} is an input, or lies in one", "Give --rows another name.")
        if not dest.name.lower().endswith(_SUFFIXES):
            raise UsageError(
                f"{dest} is no name for the rows", f"End it in one of {', '.join(_SUFFIXES)}."
            )
        refuse_existing(dest, overwrite)
    with open_session(
        source,
        checked,
        fits=False,
        needs=_NEEDS,
        statistics=lambda first: [_sampling(first)],
        room=to_check,
    ) as session:
        if not dest:
            return findings_of(session) | {"dest": None}
        reading = session.source.reading
        if reading and any(file.contains(dest) for file in reading.files):
            raise UsageError(f"{dest} is a part of the source", "Give --rows another name.")
        with TemporaryFile() as file:
            with _writer(file, dest.name.lower(), _key_type(session.source)) as write:
                result = findings_of(session, write)
            copy_whole(dest, file, overwrite, places_of(source))
        return result | {"dest": str(dest)}


def _sampling(source: Source) -> Sampling:
    return Sampling(source.dim, source.rows)


def _key_type(source: Source) -> pa.DataType:
    columns = source.reading and source.reading.columns
    return (columns and columns.integer_keys) or pa.string()


@contextmanager
def _writer(file: IO[bytes], name: str, key_type: pa.DataType) -> Iterator[Write]:
    schema = pa.schema({"row": pa.int64(), "key": key_type, "kind": pa.string()})

    def typed(named: pa.Table) -> pa.Table:
        keys = pa.array([as_text(key) or None for key in named["key"].to_pylist()], pa.string())
        return pa.table(
            [named["row"], keys.cast(key_type), pc.take(KINDS, named["kind"])], schema=schema
        )

    if name.endswith(".jsonl"):
        yield lambda named: file.writelines(
            f"{json.dumps(row)}\n".encode() for row in typed(named).to_pylist()
        )
        return
    kind = pyarrow.csv.CSVWriter if name.endswith(".csv") else pq.ParquetWriter
    with kind(file, schema) as writer:
        yield lambda named: writer.write_table(typed(named))


def findings_of(
    session: Session, write: Write = ignore, seeks_models: bool = True
) -> dict[str, Any]:
    """`write` gets the named rows, in order."""
    source, table, runner = session.source, session.table, session.runner
    if own_rows := source.reading and source.reading.own_rows:
        table = table.head(own_rows)  # the further words are meant to repeat a row
    loaded = replace(session.loaded[0], table=table)
    if own_rows:
        loaded = replace(loaded, ingested=None)
    sampled = loaded.summary(_sampling(source))
    with single_threaded():
        judge = Judge.of(sampled, session.given.signature if session.given else None, seeks_models)
    del sampled
    found: dict[str, dict[str, Any]] = {
        kind: {"kind": kind, "rows": 0, "examples": []} for kind in ADVICE
    }
    splits = table.split(runner.plan.sizes.split_rows)
    results = runner.stream("check", judge, iter(splits))
    with runner.monitor.stage("check", table.rows) as advance, closing(results):
        for split, named in zip(splits, results, strict=True):
            advance(split.rows)
            if len(named):
                write(named)
            for code in pc.unique(named["kind"]).to_pylist():
                own, finding = named.filter(pc.equal(named["kind"], code)), found[KINDS[code]]
                finding["rows"] += len(own)
                finding["examples"] += [
                    {"row": each["row"], "key": as_text(each["key"]) or None}
                    for each in own[: _EXAMPLES - len(finding["examples"])].to_pylist()
                ]
    return {
        "source": source.name,
        "rows": table.rows,
        "dimensions": table.dim,
        "model_check": judge.reach,
        "findings": [finding for finding in found.values() if finding["rows"]],
        "warnings": runner.monitor.warnings,
    }

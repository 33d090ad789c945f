"""The gate that stops a job on another model's rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations

from abtt.engine.strangers import Strangers, Verdict, ZeroPattern, ZeroPatterns
from abtt.errors import AbttError, InputError, quoted
from abtt.jobs.session import Session
from abtt.maths.signature import Signature
from abtt.publish.destination import Record
from abtt.sources.input import Input
from abtt.sources.source import Loaded
from abtt.storage.location import Location

_MOST_FILES = 100  # in an error's figures
_REMEDY = (
    "The destination was left as it was. Embed those rows again with the same model as the others; "
    "abtt check on the whole source, with any --transform, names them all. To use them as they "
    "are, pass --no-model-check."
)


def refuse_two_models(session: Session) -> None:
    """For a fit, which has no signature yet to judge its rows by."""
    found = [
        (pattern, loaded.source.name)
        for loaded in session.loaded
        for pattern in loaded.known(ZeroPatterns()) or ()
    ]

    def place(pattern: ZeroPattern, source: str) -> str:
        if pattern.file:
            return quoted(pattern.file, whole=True)
        return f"{source} from row {pattern.row + 1:,}"

    for (one, source), (other, other_source) in permutations(found, 2):
        if one.zero - other.small:
            files = [{"name": one.file or source}, {"name": other.file or other_source}]
            raise InputError(
                f"the table holds two models' rows: some in {place(one, source)} are of one, and "
                f"some in {place(other, other_source)} of another",
                _REMEDY,
            ).with_figures(gate="model_check", files=files)


def check_model(
    session: Session,
    sources: list[Loaded],
    signature: Signature | None,
    inputs: Sequence[Input],
    spool: Location,
) -> str:
    """Gives how far the rows could be checked. `inputs` are opened again to name a bad row."""
    if not signature:
        return "none"
    found = [
        (source, file, verdict)
        for source in sources
        if source.rows
        for file, verdict in source.summary(Strangers(signature)).items()
        if verdict.far
    ]
    if refused := [each for each in found if each[2].is_certain]:
        files: list[Record] = [
            {"name": file or source.source.name, "rows": verdict.strangers}
            for source, file, verdict in refused[:_MOST_FILES]
        ]
        source, _, verdict = refused[0]
        files[0]["keys"] = keys = _keys(session, source, verdict, inputs, spool)
        rows = [f"row {row - verdict.first_row + 1:,}" for row, _ in verdict.examples]
        least = "at least " if verdict.strangers < verdict.rows else ""
        more = f"; so are rows of {len(refused) - 1:,} more part(s)" if refused[1:] else ""
        raise InputError(
            f"{least}{verdict.strangers:,} of the {verdict.rows:,} rows of "
            f"{quoted(files[0]['name'], whole=True)} are from another model than the transform's, "
            f"such as {', '.join(map(quoted, keys)) or ', '.join(rows)}{more}",
            _REMEDY,
        ).with_figures(
            gate="model_check", rows=sum(each.strangers for *_, each in refused), files=files
        )
    if found:
        session.runner.monitor.warn(
            f"{sum(each.far for *_, each in found):,} row(s) seem to be from another model, which "
            "is too few to stop the job; abtt check names them"
        )
    return "full" if signature.is_whole and len(signature.directions) else "partial"


def _keys(
    session: Session, source: Loaded, verdict: Verdict, inputs: Sequence[Input], spool: Location
) -> list[str]:
    """A job that keeps whole rows reads no keys, so they are fetched from among the columns."""
    if keys := [key.decode(errors="replace") for _, key in verdict.examples if key]:
        return keys
    request = replace(session.opened.request, needs_words=True, keeps_columns=False)
    with suppress(AbttError, LookupError):  # no column is plainly the key
        reading = inputs[0].open(request, spool).reading
        if not (name := reading and reading.columns and reading.columns.word):
            return keys
        rows = [row for row, _ in verdict.examples]
        own = source.whole_table
        for block in own.covering(rows[0], rows[-1] + 1).blocks():
            places = [row - block.first_row for row in rows]
            if block.columns is not None:
                keys += [str(block.columns[name][at]) for at in places if 0 <= at < len(block)]
    return keys

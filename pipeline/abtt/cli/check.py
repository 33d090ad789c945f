"""The command that names the rows that do not belong."""

from collections.abc import Iterator
from typing import Any

import click

import abtt
from abtt.cli import flags
from abtt.cli.console import Json, command
from abtt.errors import InputError
from abtt.evaluation import findings


def describe_findings(found: list[Json]) -> Iterator[str]:
    for finding in found:
        count, *more = findings.sentences(finding)
        yield from (f"{finding['kind']}: {count}", *(f"  {line}" for line in more), "")


def _describe(result: Json) -> Iterator[str]:
    found = result["findings"]
    verdict = findings.headline(found) if found else "nothing was found"
    yield from (f"{result['source']}: of {result['rows']:,} rows, {verdict}.", "")
    yield from describe_findings(found)
    yield findings.REACH[result["model_check"]]
    if result["dest"]:
        yield f"Wrote {result['dest']}"
    elif found:
        yield "Rows count from 0. To list them all, add --rows found.parquet."


def _exit_code(result: Json) -> int:
    is_faulty = any(each["kind"] in findings.FAULTS for each in result["findings"])
    return InputError.exit_code if is_faulty else 0


@command(_describe, exit_code=_exit_code)
@click.argument("source")
@flags.own("--rows DEST", "Write each such row's number, key and kind: .parquet, .csv or .jsonl.")
@flags.together(flags.of("overwrite", "transform"), flags.opening)
def check(**settings: Any) -> Json:
    """Find the rows that do not belong, such as another model's.

    It also names rows that are zero, null or not finite, one vector under many keys, and lengths
    far from the rest. The right model is that of --transform, or else that of most rows. It exits
    with 65 if a row is another model's or not finite.
    """
    return abtt.check(**settings)

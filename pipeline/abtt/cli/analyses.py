"""The commands that say whether it helped."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import click

from abtt.cli import flags
from abtt.cli.console import Result, prints, table

_TASKS = ("similarity", "categorization", "analogy", "sts")
_FILE_LINES = ("word, word, score", "word, class", "a b c d", "sentence, sentence, score")

_ANALYSIS_FLAGS = flags.together(flags.method, flags.transform, flags.opening)
_own_files = flags.together(
    *(
        click.option(
            f"--{task}-file", metavar="FILE", multiple=True, help=f"Your own items: {line}."
        )
        for task, line in zip(_TASKS, _FILE_LINES, strict=True)
    )
)
_tasks = click.option(
    "--tasks", metavar="A,B", help=f"Of {', '.join(_TASKS)}. Default: all, or only your own files."
)


def _files(settings: dict[str, Any]) -> dict[str, Any]:
    return {task: settings.pop(f"{task}_file") for task in _TASKS}


def _describe_geometry(result: Result) -> Iterator[str]:
    from abtt.evaluation import wording

    yield from (wording.title(result), "")
    yield from table([("", "before", "after"), *wording.geometry_rows(result)])
    yield from ("", *wording.remainder_text(result))
    for index, direction in enumerate(result["directions"]):
        yield from ("", wording.direction_label(result, index))
        yield from (
            f"  + {'  '.join(direction['positive'])}",
            f"  - {'  '.join(direction['negative'])}",
        )


@click.command(cls=flags.Command)
@click.argument("source")
@_ANALYSIS_FLAGS
@prints(_describe_geometry)
def inspect(source: str, **settings: Any) -> Result:
    """Show the geometry of SOURCE before and after.

    Here --counts gives the frequencies that the top directions are compared with, in place of row
    rank. It also weights the fit only for a method that goes by frequency.
    """
    from abtt.evaluation.inspect import inspect

    return inspect(source, **settings)


def _describe_scores(result: Result) -> Iterator[str]:
    from abtt.evaluation import wording

    yield wording.title(result)
    for task, rows in wording.score_tables(result).items():
        yield from ("", *table([(task, *wording.SCORE_COLUMNS[1:]), *rows]))
    yield from ("", wording.verdict(result["summary"]))


@click.command(cls=flags.Command)
@click.argument("source")
@flags.together(_tasks, _own_files, _ANALYSIS_FLAGS)
@prints(_describe_scores)
def evaluate(source: str, **settings: Any) -> Result:
    """Score SOURCE before and after, with an interval for each change.

    Data sets are downloaded on first use, or read from the folder that ABTT_DATA names.
    """
    from abtt.evaluation.evaluate import evaluate

    return evaluate(source, files=_files(settings), **settings)


def _describe_neighbours(result: Result) -> Iterator[str]:
    from abtt.evaluation import wording

    def cells(entry: dict[str, Any] | None) -> tuple[str, str]:
        return (f"{entry['cosine']:.3f}", entry["word"]) if entry else ("", "")

    yield wording.title(result)
    for found in result["neighbours"]:
        pairs = zip_longest(found["before"], found["after"])
        rows = [("before", "", "after", ""), *((*cells(a), *cells(b)) for a, b in pairs)]
        yield from ("", found["word"], *(f"  {line}" for line in table(rows, left=4)))


@click.command(cls=flags.Command)
@click.argument("source")
@click.argument("words", metavar="WORD...", nargs=-1, required=True)
@click.option("--top", metavar="N", type=int, help="How many neighbours. Default: 10.")
@_ANALYSIS_FLAGS
@prints(_describe_neighbours)
def neighbours(source: str, words: tuple[str, ...], **settings: Any) -> Result:
    """List the nearest words, before and after."""
    from abtt.evaluation.neighbours import neighbours

    return neighbours(source, words, **settings)


@click.command(cls=flags.Command)
@click.argument("source")
@click.argument("dest", metavar="REPORT.html")
@flags.together(_tasks, _own_files, flags.overwrite, _ANALYSIS_FLAGS)
@prints(lambda result: [result["verdict"], f"Wrote {result['dest']}"])
def report(source: str, dest: str, **settings: Any) -> Result:
    """Write one self-contained page: verdict, scores and figures.

    --counts works as it does for inspect.
    """
    from abtt.report.page import write_report

    return write_report(source, dest, files=_files(settings), **settings)

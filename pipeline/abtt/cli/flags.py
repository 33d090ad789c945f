"""Flags that commands share. Their names are those of `Options`."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


class Grouped(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


class Group(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def flags(heading: str, *rows: tuple[str, str, str]) -> Decorator:
    """Each row: the flag's names, its value's placeholder (none for a switch), and its help."""

    def decorate(command: Any) -> Any:
        for names, value, text in reversed(rows):
            kind: dict[str, Any] = {"metavar": value} if value else {"is_flag": True}
            if value in ("N", "K"):
                kind["type"] = int
            option = click.option(
                *names.split(), cls=Grouped, heading=heading, help=text, default=None, **kind
            )
            command = option(command)
        return command

    return decorate


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_FIT_ROWS = ("--fit-rows", "N", "Fit on the first N rows, and apply to all.")
_METHOD = (
    ("-D --components components", "N", "Components to remove; 0 only centres. Default: d/100."),
    (
        "--method",
        "NAME",
        "abtt (default), abtt-uncentred, pvn, ppa-pca, whiten, zipf-whiten or conceptor.",
    ),
    ("--dim", "K", "Reduce to K dimensions, with a whitening method or ppa-pca."),
    ("--normalize/--no-normalize", "", "Scale each output row to length 1."),
    ("--weights", "rank", "Weight rows by 1/rank; assumes most frequent words first."),
    _FIT_ROWS,
)
method_without_counts = flags("Method", *_METHOD)
method = flags("Method", *_METHOD, ("--counts", "FILE", "Weight rows by these word counts."))
tuning = flags(
    "Method", ("--counts", "FILE", "Word counts, to weight by in place of rank."), _FIT_ROWS
)
_MODEL = (
    ("--tensor", "NAME", "The matrix to read in a model, safetensors file or Zarr group."),
    ("--vocab", "FILE", "Words for a table without any: one a line, or JSON."),
)
model = flags("Reading", *_MODEL)
reading = flags(
    "Reading",
    ("--from from_format", "FORMAT", "The source's format, if its content is ambiguous."),
    ("--limit", "N", "Read only the first N rows."),
    (
        "--skip-bad-rows/--no-skip-bad-rows",
        "",
        "Leave out rows that cannot be read, and say which.",
    ),
    ("--keep-zero-rows/--no-keep-zero-rows", "", "Keep all-zero rows out of the fit, and zero."),
    ("--member", "NAME", "The file to read in an archive."),
    *_MODEL,
    ("--word-column", "NAME", "The Parquet or CSV column of words."),
    ("--vector-column", "NAME", "The list column, or the prefix of numbered columns."),
)
writing = flags(
    "Writing",
    ("--to to_format", "FORMAT", "The destination's format, if its suffix does not tell."),
    ("--dtype", "TYPE", "float32 (default), or float16 where the format has it."),
    ("--replace-whitespace", "TEXT", "Put TEXT in place of each whitespace character in a token."),
)
_OVERWRITE = ("--overwrite/--no-overwrite", "", "Replace a destination that exists.")
overwrite = flags("Writing", _OVERWRITE)
committing = flags("Writing", _OVERWRITE, ("--dry-run", "", "Print the plan and write nothing."))
resources = flags(
    "Resources",
    ("--scheduler", "ADDRESS", "A Dask scheduler's address or file, or 'threads' for none."),
    ("--workers", "N", "Start a local cluster of N worker processes."),
    ("--memory-limit", "SIZE", "For each process. Default: 600MB, or what a wide table needs."),
    ("--chunk-rows", "N", "Rows in a chunk. Default: about 10 MB of them."),
)
scratch = flags("Resources", ("--scratch", "DIR", "Where to keep decoded rows while working."))
output = flags(
    "Output",
    ("--json as_json", "", "Print one JSON object, and nothing else, on standard output."),
    ("-q --quiet", "", "Print no progress or summary; warnings and errors remain."),
    ("--log-json", "", "Write progress, warnings and errors as JSON lines."),
)
transform = flags("Method", ("--transform", "FILE", "Use this saved transform instead of fitting."))
opening = together(reading, resources, scratch, output)

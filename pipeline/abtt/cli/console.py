"""Standard error and standard output: logs, progress, results, errors and signals."""

import functools
import json
import logging
import re
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from types import FrameType
from typing import Any, NoReturn, TextIO

import click

from abtt.cli import flags
from abtt.cli.help import Command
from abtt.engine.monitor import display, log_lines, pace
from abtt.errors import AbttError, printable

log = logging.getLogger("abtt")
Json = dict[str, Any]
DESCRIPTIONS: dict[click.Command, Callable[[Json], Iterable[str]]] = {}
_NARROWEST_NAMES = 8
_COMMAND = re.compile(r"(^ *|: )abtt [a-z]+ ")


def _fitted(lines: Iterable[str], stream: TextIO) -> str:
    """Printable lines. On a terminal they break between words; a command stays whole, to copy."""
    width = shutil.get_terminal_size().columns

    def wrapped(line: str) -> str:
        if len(line) <= width or not stream.isatty() or _COMMAND.search(line):
            return line
        indent = " " * (len(line) - len(line.lstrip()))
        return textwrap.fill(
            line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )

    return "\n".join(wrapped(printable(line)) for line in lines)


class _Signalled(BaseException):
    pass


def _raise_signal(number: int, frame: FrameType | None) -> None:
    # A second signal ends the process at once; the next run copes, as after any kill.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    raise _Signalled(number)


class _Stderr(logging.Handler):
    """Looks the stream up each time: a progress bar redirects it, to print above itself."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        level, text = record.levelname.lower(), record.getMessage()
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds")
            keys = ("stage", "done", "total", "seconds", "exit_code")
            extra = {key: getattr(record, key) for key in keys if hasattr(record, key)}
            line = json.dumps({"time": time, "level": level, "message": text, **extra})
        else:
            text = text if record.levelno == logging.INFO else f"{level}: {text}"
            line = _fitted(text.split("\n"), sys.stderr)
        print(line, file=sys.stderr, flush=True)


@contextmanager
def _bar(stage: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description:<9}", markup=False),
        rich.BarColumn(bar_width=24),
        rich.TaskProgressColumn(),
        rich.TextColumn("{task.fields[rate]}", markup=False),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with rich.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, done = bar.add_task(stage, total=total, rate=""), 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            rate = pace(done, bar.tasks[0].elapsed or 1, unit)
            bar.update(task, completed=done, total=total and max(total, done + 1), rate=rate)

        yield advance
        bar.update(task, total=done or 1, completed=done or 1)


def fail(cause: str, remedy: str, exit_code: int, as_json: bool, **more: Any) -> NoReturn:
    if not log.handlers:
        log.addHandler(_Stderr("--log-json" in sys.argv))
    log.error("%s", f"{cause}\n{remedy}".rstrip(), extra={"exit_code": exit_code})
    if as_json:
        failure = {"status": "error", "error": cause, "remedy": remedy, "exit_code": exit_code}
        print(json.dumps(failure | more))
    sys.exit(exit_code)


def _set_up(quiet: bool, log_json: bool) -> None:
    log.handlers, log.propagate = [_Stderr(log_json)], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # Libraries' own logs would break up ours, and what matters in them comes back as an error.
    for name in ("distributed", "tornado", "asyncio", "huggingface_hub", "matplotlib"):
        logging.getLogger(name).handlers = [logging.NullHandler()]
        logging.getLogger(name).propagate = False
    # distributed gives itself a handler again when it is imported.
    logging.getLogger("distributed.client").disabled = True
    if log_json:
        display.set(functools.partial(log_lines, quick=0))
    else:
        display.set(_bar if sys.stderr.isatty() and not quiet else log_lines)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGINT, _raise_signal)
    signal.signal(signal.SIGTERM, _raise_signal)


def command(
    describe: Callable[[Json], Iterable[str]],
    is_summary: bool = False,
    exit_code: Callable[[Json], int] = lambda result: 0,
) -> Callable[[Callable[..., Json]], click.Command]:
    """Turns a function that returns a result into a command. It gets only the flags given."""

    def decorate(work: Callable[..., Json]) -> click.Command:
        @functools.wraps(work)
        def call(as_json: bool, quiet: bool, log_json: bool, **given: Any) -> None:
            try:
                _set_up(quiet, log_json)
                result = work(**{key: value for key, value in given.items() if value is not None})
            except AbttError as error:
                more = {"figures": error.figures} if error.figures else {}
                fail(error.cause, error.remedy, error.exit_code, as_json, **more)
            except _Signalled as stop:
                cause = f"stopped by {signal.Signals(stop.args[0]).name}"
                remedy = "Run the same command to resume." if is_summary else ""
                fail(cause, remedy, 128 + stop.args[0], as_json)
            if as_json:
                print(json.dumps(result, allow_nan=False))
            elif not (quiet and is_summary and result["status"] != "planned"):
                print(_fitted(describe(result), sys.stdout))
            if code := exit_code(result):
                sys.exit(code)

        made = click.command(cls=Command)(call)
        made.params += flags.OUTPUT
        DESCRIPTIONS[made] = describe
        return made

    return decorate


class _TableLine(str):
    """A line of a table. A notebook shows its cells instead."""

    cells: Sequence[str] = ()


def table(rows: Sequence[Sequence[str]], left: int = 1, indent: str = "") -> Iterator[str]:
    """Aligned columns: the first `left` of them to the left, the others to the right.

    Where the rows would not fit the terminal, a long name in the first column gets its own line.
    """
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    room = shutil.get_terminal_size().columns - sum(width + 2 for width in widths[1:])
    if left == 1 and room >= _NARROWEST_NAMES:
        widths[0] = max((n for row in cells if (n := cell_len(row[0])) <= room), default=0)

    def padded(cell: str, column: int) -> str:
        gap = " " * (widths[column] - cell_len(cell))
        return cell + gap if column < left else gap + cell

    for row in cells:
        if is_long := cell_len(row[0]) > widths[0]:
            yield _TableLine(row[0])
        shown = ["", *row[1:]] if is_long else row
        text = "  ".join(padded(cell, i) for i, cell in enumerate(shown))
        line = _TableLine(indent + text.rstrip())
        line.cells = row
        yield line

"""The commands that the page shows.

They are rebuilt from the settings that shape the result, never copied from the command line, so
a password in a URL or in a scheduler's address cannot reach a page that will be forwarded.
"""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from abtt.evaluation.data.datasets import Benchmark, task_names
from abtt.evaluation.tasks import TASKS
from abtt.evaluation.wording import flags_of
from abtt.options import READING
from abtt.sources.input import is_path
from abtt.storage.location import Location

_OF_TUNE = (*READING, "fit_rows", "counts", "rescore")


def _shown(table: Any, stand_in: str) -> str:
    """What is in memory has no name."""
    return str(Location.parse(table)) if is_path(table) else stand_in


def _flags_of_benchmark(benchmark: Benchmark) -> Iterable[str]:
    if benchmark.tasks:
        yield from ("--tasks", ",".join(task_names(benchmark.tasks)))
    for task, paths in (benchmark.files or {}).items():
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            yield from (own[0], _shown(path, "FILE")) if (own := TASKS[task]) else ()
    for name in ("queries", "qrels", "after", "after_queries"):
        if (table := getattr(benchmark, name)) is not None:
            yield from (f"--{name.replace('_', '-')}", _shown(table, name.upper()))


@dataclass(frozen=True)
class Call:
    """What the report was asked for. `source` and `settings` are already safe to show."""

    source: str
    settings: Mapping[str, Any]
    benchmark: Benchmark

    def command(self, name: str, *arguments: str) -> str:
        flags = (*flags_of(self.settings), *_flags_of_benchmark(self.benchmark))
        return shlex.join(["abtt", name, self.source, *arguments, *flags])

    def search_report(self) -> str:
        plain = replace(self, benchmark=Benchmark())
        return f"{plain.command('report', 'search.html')} --queries QUERIES --qrels JUDGEMENTS"

    def report_by_ids(self) -> str:
        by_ids = replace(self, settings={**self.settings, "word_column": "IDS"})
        return by_ids.command("report", "search.html")

    def tune(self) -> str:
        kept = {name: value for name, value in self.settings.items() if name in _OF_TUNE}
        named = task_names(self.benchmark.tasks) if self.benchmark.tasks else []
        # Choosing by overlap would favour whatever changes least.
        tasks = [task for task in named if task != "overlap"]
        alone = replace(self.benchmark, tasks=tasks, after=None, after_queries=None)
        return Call(self.source, kept, alone).command("tune")

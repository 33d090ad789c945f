"""The commands that the page shows.

They are rebuilt from the settings that shape the result, never copied from the command line, so
a password in a URL or in a scheduler's address cannot reach a page that will be forwarded.
"""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from abtt.evaluation.tasks import TASKS
from abtt.evaluation.wording import flags_of
from abtt.files.location import Location
from abtt.options import READING


def _shown(table: Any, stand_in: str) -> str:
    """What is in memory has no name."""
    return str(Location.parse(table)) if isinstance(table, str | os.PathLike) else stand_in


@dataclass(frozen=True)
class Call:
    """What the report was asked for. `source` and `settings` are already safe to show."""

    source: str
    settings: Mapping[str, Any]
    tasks: str | None
    files: Mapping[str, Any]
    counts: str | None
    queries: Any = None
    qrels: Any = None
    rescore: int | None = None
    after: Any = None
    after_queries: Any = None

    def _scoring(self) -> Iterable[str]:
        if self.tasks:
            yield from ("--tasks", self.tasks)
        for task, paths in self.files.items():
            for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
                yield from (own[0], _shown(path, "FILE")) if (own := TASKS[task]) else ()
        for name in ("queries", "qrels", "counts", "after", "after_queries"):
            if (table := getattr(self, name)) is not None:
                yield from (f"--{name.replace('_', '-')}", _shown(table, name.upper()))
        if self.rescore:
            yield from ("--rescore", str(self.rescore))

    def _command(self, name: str, *words: str) -> str:
        return shlex.join(["abtt", name, self.source, *words])

    def report(self, dest: Location | str) -> str:
        settings = {name: value for name, value in self.settings.items() if name != "counts"}
        return self._command("report", str(dest), *flags_of(settings), *self._scoring())

    def search_report(self) -> str:
        plain = replace(self, tasks=None, files={}, queries=None, qrels=None)
        return f"{plain.report('search.html')} --queries QUERIES --qrels JUDGEMENTS"

    def report_by_ids(self) -> str:
        return replace(self, settings={**self.settings, "word_column": "IDS"}).report("search.html")

    def tune(self) -> str:
        kept = {k: value for k, value in self.settings.items() if k in (*READING, "fit_rows")}
        # Choosing by overlap would favour whatever changes least.
        tasks = ",".join(
            task for task in (self.tasks or "").split(",") if task.strip() != "overlap"
        )
        alone = replace(self, tasks=tasks, after=None, after_queries=None)
        return self._command("tune", *flags_of(kept), *alone._scoring())

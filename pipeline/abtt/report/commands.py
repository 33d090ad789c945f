"""The commands that the page shows.

They are rebuilt from the settings that shape the result, never copied from the command line, so
a password in a URL or in a scheduler's address cannot reach a page that will be forwarded.
"""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from abtt.evaluation.tasks import TASKS
from abtt.evaluation.wording import flags_of
from abtt.files.location import Location
from abtt.options import READING

_KEPT_SUFFIXES = (".bin", ".vec", ".txt", ".parquet", ".npy")


@dataclass(frozen=True)
class Call:
    """What the report was asked for. `source` and `settings` are already safe to show."""

    source: str
    settings: Mapping[str, Any]
    tasks: str | None
    files: Mapping[str, Any]
    counts: str | None
    queries: str | None = None
    qrels: str | None = None
    rescore: int | None = None

    def _scoring(self) -> Iterable[str]:
        if self.tasks:
            yield from ("--tasks", self.tasks)
        for task, paths in self.files.items():
            if own := TASKS[task]:
                yield from (word for path in paths for word in (own[0], str(Location.parse(path))))
        for name in ("queries", "qrels", "counts"):
            if path := getattr(self, name):
                yield from (f"--{name}", str(Location.parse(path)))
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
        return self._command("tune", *flags_of(kept), *replace(self, tasks=tasks)._scoring())

    def run(self, saves_transform: bool) -> str:
        source = PurePosixPath(self.source)
        suffix = source.suffix if source.suffix in _KEPT_SUFFIXES else ".zarr"
        suffix = ".parquet" if "dtype" in self.settings else suffix  # it holds every type
        saving = ("--save-transform", "transform.npz") if saves_transform else ()
        return self._command(
            "run", f"{source.stem}-abtt{suffix}", *flags_of(self.settings), *saving
        )

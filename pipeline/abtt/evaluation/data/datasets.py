"""Gathers the data sets that a call asks for: published ones, and the user's own."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from abtt.errors import InputError, UsageError
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.tasks import TASKS, task_named
from abtt.options import SCORING, Options
from abtt.storage.location import Location

OWN = "own files"


def own(task: str, path: Any) -> list[Dataset]:
    name = Location.parse(path).name
    sections = task_named(task).read(path)
    if not any(sections.values()):
        raise InputError(f"{Location.parse(path)} has no {task} items", "Check the file.")
    return [
        Dataset(task, f"{name}: {section}" if section else name, items, (OWN,))
        for section, items in sections.items()
    ]


def _own_searches(queries: Any, qrels: Any, options: Options) -> list[Dataset]:
    """The tasks are imported here, as they bring in Arrow's compute kernels."""
    if queries is None and qrels is not None:
        raise UsageError("retrieval takes both --queries and --qrels", "Give the other one too.")
    if queries is None:
        return []
    from abtt.evaluation.tasks import overlap, retrieval

    if qrels is None:
        return overlap.TASK.datasets(queries, options)
    return retrieval.TASK.datasets(queries, qrels, options)


def task_names(tasks: str | Iterable[str]) -> list[str]:
    if hasattr(tasks, "columns"):
        raise UsageError("a table was given as the tasks", "To compare two tables, give --after.")
    names = [name.strip() for name in (tasks.split(",") if isinstance(tasks, str) else tasks)]
    known = {task_named(name).name for name in names or [""]}
    return [task for task in TASKS if task in known]


def gather(
    tasks: str | Iterable[str] | None,
    files: Mapping[str, Any] | None = None,
    searches: Sequence[Dataset] = (),
) -> list[Dataset]:
    """The user's files, and the published sets of `tasks`."""
    if not isinstance(files or {}, Mapping):
        raise UsageError("files must say each file's task", 'Write files={"similarity": PATH}.')
    found = list(searches)
    for task, paths in (files or {}).items():
        task_named(task)  # refuses an unknown one, even with no files
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            found += own(task, path)
    names = task_names(tasks) if tasks is not None else []
    names = [name for name in names if all(name != dataset.task for dataset in searches)]
    found = [*(dataset for task in names for dataset in task_named(task).published()), *found]
    return sorted(found, key=lambda dataset: list(TASKS).index(dataset.task))


@dataclass(frozen=True)
class Benchmark:
    """What a call asks to be scored on, as `abtt.evaluate` names and explains it."""

    tasks: str | Iterable[str] | None = None
    files: Mapping[str, Any] | None = None
    queries: Any = None
    qrels: Any = None
    after: Any = None
    after_queries: Any = None

    def datasets(self, options: Options) -> list[Dataset]:
        """If it names none, the table's keys will decide: see `open_bench`."""
        searches = _own_searches(self.queries, self.qrels, options)
        names = None if self.tasks is None else task_names(self.tasks)
        if self.qrels is not None and names and "overlap" in names:
            searches += _own_searches(self.queries, None, options)
        found = gather(names, self.files, searches)
        if not (flags := options.changed(SCORING)):
            return found
        if found and not any(task_named(dataset.task).has_queries for dataset in found):
            raise UsageError(
                f"--{next(iter(flags))} is for searches, and no search is scored",
                "Give --queries, or add overlap to --tasks.",
            )
        return found or gather("overlap")

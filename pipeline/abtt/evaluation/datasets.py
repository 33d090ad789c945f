"""Gathers the data sets that a call asks for: published ones, and the user's own."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from abtt.errors import InputError, UsageError, require
from abtt.evaluation.items import Dataset
from abtt.evaluation.tasks import TASKS, task_named
from abtt.files.location import Location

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


def task_names(tasks: str | Iterable[str]) -> list[str]:
    names = [name.strip() for name in (tasks.split(",") if isinstance(tasks, str) else tasks)]
    known = {task_named(name).name for name in names or [""]}
    return [task for task in TASKS if task in known]


def gather(
    tasks: str | Iterable[str] | None, files: Mapping[str, Any] | None, default: Iterable[str]
) -> list[Dataset]:
    """The user's files, and the published sets of `tasks`. With neither, those of `default`."""
    if not isinstance(files or {}, Mapping):
        raise UsageError("files must say each file's task", 'Write files={"similarity": PATH}.')
    found = []
    for task, paths in (files or {}).items():
        task_named(task)  # refuses an unknown one, even with no files
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            found += own(task, path)
    names = task_names(tasks) if tasks is not None else [] if found else default
    found = [*(dataset for task in names for dataset in task_named(task).published()), *found]
    # A missing extra is found now, before a pass over the table is spent.
    for package in {name for dataset in found for name in task_named(dataset.task).packages}:
        require(package, "eval")
    return sorted(found, key=lambda dataset: list(TASKS).index(dataset.task))

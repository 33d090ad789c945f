"""Which data sets each task has."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from abtt.errors import InputError, UsageError, quoted
from abtt.evaluation.downloads import fetch, pinned
from abtt.evaluation.items import READERS, Dataset, numbered_lines, read_analogies
from abtt.files.location import Location

TASKS = ("similarity", "categorization", "analogy", "sts")
OWN = "own files"

_SIMILARITY = {
    "english": {
        "rg65": "EN-RG-65.txt",
        "ws353": "EN-WS-353-ALL.txt",
        "rw": "EN-RW-STANFORD.txt",
        "men": "MEN_dataset_natural_form_full",
        "mturk287": "EN-MTurk-287.txt",
        "simlex": "EN-SIMLEX-999.txt",
        "simverb": "EN-SimVerb-3500.txt",
    },
    "german": {
        "gur65": "wortpaare65.gold.pos.txt",
        "gur350": "wortpaare350.gold.pos.txt",
        "zg222": "wortpaare222.gold.pos.txt",
    },
    "spanish": {"rg65-es": "rg65_spanish.txt"},
}
_CATEGORIZATION = {
    "ap": "ap.csv",
    "esslli": "ESSLLI2008_concept-categorization.tsv",
    "battig": "battig_concept-categorization.tsv",
}


def _read(task: str, name: str, file: str, *groups: str) -> Dataset:
    return Dataset(task, name, READERS[task](fetch(f"{task}/{file}")), groups)


def _sts() -> Iterator[Dataset]:
    sentences = (
        line.split("\t") for _, line in numbered_lines(fetch("sts/2012/STS.input.MSRvid.txt"))
    )
    scores = (float(line) for _, line in numbered_lines(fetch("sts/2012/STS.gs.MSRvid.txt")))
    items = [(a, b, score) for (a, b), score in zip(sentences, scores, strict=True)]
    yield Dataset("sts", "2012-MSRvid", items, ("2012", "all"))
    for path in pinned():
        if path.endswith(".test.tsv"):
            _, year, file = path.split("/")
            yield _read("sts", f"{year}-{file.split('.')[0]}", f"{year}/{file}", year, "all")
    yield _read("sts", "sick", "sick/SICK_test_annotated.txt", "all")


def published(task: str) -> Iterator[Dataset]:
    if task == "similarity":
        for language, sets in _SIMILARITY.items():
            yield from (_read(task, name, file, language) for name, file in sets.items())
    elif task == "categorization":
        yield from (_read(task, name, file, "all") for name, file in _CATEGORIZATION.items())
    elif task == "analogy":
        for name, items in read_analogies(fetch("analogy/questions-words.txt")).items():
            kind = "syntactic" if name.startswith("gram") else "semantic"
            yield Dataset(task, name, items, (kind, "all"))
    else:
        yield from _sts()


def own(task: str, path: Any) -> list[Dataset]:
    name = Location.parse(path).name
    sections = read_analogies(path) if task == "analogy" else {"": READERS[task](path)}
    if not any(sections.values()):
        raise InputError(f"{Location.parse(path)} has no {task} items", "Check the file.")
    return [
        Dataset(task, f"{name}: {section}" if section else name, items, (OWN,))
        for section, items in sections.items()
    ]


def task_names(tasks: str | Iterable[str]) -> list[str]:
    names = [name.strip() for name in (tasks.split(",") if isinstance(tasks, str) else tasks)]
    for name in names or [""]:
        if name not in TASKS:
            raise UsageError(f"there is no task {quoted(name)}", f"Choose from {', '.join(TASKS)}.")
    return [task for task in TASKS if task in names]


def gather(
    tasks: str | Iterable[str] | None, files: Mapping[str, Any] | None, default: Iterable[str]
) -> list[Dataset]:
    """The user's files, and the published sets of `tasks`. With neither, those of `default`."""
    if not isinstance(files or {}, Mapping):
        raise UsageError("files must say each file's task", 'Write files={"similarity": PATH}.')
    found = []
    for task, paths in (files or {}).items():
        task_names([task])
        for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
            found += own(task, path)
    names = task_names(tasks) if tasks is not None else [] if found else default
    return sorted(
        [*(dataset for task in names for dataset in published(task)), *found],
        key=lambda dataset: TASKS.index(dataset.task),
    )

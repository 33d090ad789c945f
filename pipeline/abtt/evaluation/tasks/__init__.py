"""The tasks that vectors are scored on. The command line lists them, so each is imported on use."""

from importlib import import_module
from typing import TYPE_CHECKING

from abtt.errors import UsageError, quoted

if TYPE_CHECKING:
    from abtt.evaluation.tasks.task import Task

# Each names a module here that has a TASK. If a user's own files can be scored, the line gives
# their flag and its help.
TASKS: dict[str, tuple[str, str] | None] = {
    "similarity": ("--similarity-file", "Your own test: word, word, score on each line."),
    "categorization": ("--categorization-file", "Your own test: word, class on each line."),
    "analogy": ("--analogy-file", "Your own test: a b c d, for a is to b as c is to d."),
    "sts": ("--sts-file", "Your own test: sentence, sentence, score on each line."),
    "retrieval": None,  # takes two files, --queries and --qrels
    "overlap": None,
}
SCORED_BY_DEFAULT = ("similarity", "categorization", "analogy", "sts")
TUNED_BY_DEFAULT = ("similarity", "sts")


def task_named(name: str) -> "Task":
    if name not in TASKS:
        raise UsageError(f"there is no task {quoted(name)}", f"Choose from {', '.join(TASKS)}.")
    return import_module(f"{__name__}.{name}").TASK

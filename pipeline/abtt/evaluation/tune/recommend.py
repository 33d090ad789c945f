"""The one answer to "which setting?", from the table of sizes or the contest of methods."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from abtt.errors import UsageError
from abtt.evaluation.bench import Bench
from abtt.evaluation.data.datasets import gather
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.stored import Stored
from abtt.evaluation.tasks import SCORED_BY_DEFAULT
from abtt.evaluation.tune.candidates import RAW, Candidate
from abtt.evaluation.tune.contest import CanHold, Contest
from abtt.evaluation.tune.sizes import sizes_against_score
from abtt.evaluation.tune.stores import ANY_STORE, SearchStore


def with_other_tasks(
    datasets: list[Dataset], names_tasks: bool, also: Iterable[str] = ()
) -> list[Dataset]:
    """Adds the published sets that a choice must not harm. One's own files alone bring none."""
    given = {dataset.task for dataset in datasets}
    usual = SCORED_BY_DEFAULT if names_tasks and given & {*SCORED_BY_DEFAULT} else ()
    return datasets + gather([task for task in (*also, *usual) if task not in given] or None)


def recommend(
    bench: Bench,
    tasks: set[str],
    holds: CanHold,
    also: Collection[str] = (),
    only: str | None = None,
    store: SearchStore = ANY_STORE,
    along: Sequence[Stored] = (),
) -> tuple[dict[str, Any], Candidate]:
    """The best setting for `tasks`, which may be RAW. `only` is a value type for a search.

    The views `along` will be scored later, so they share the pass that analogies take.
    """
    session, best = bench.session, None
    result: dict[str, Any] = {}
    if searches := [c for c in bench.sets if c.task.has_queries and c.task.name in tasks]:
        result, best = sizes_against_score(bench, searches[0], only, store)
    elif only or store.name:
        flag = "--dtype" if only else "--for"
        raise UsageError(f"{flag} is for tuning a search", "Leave it out, or give --queries.")
    # By overlap, nothing of the same size can beat the raw vectors.
    if best or tasks == {"overlap"}:
        contest, best = _size_as_choice(result), best or RAW
    else:
        contest, best = Contest(bench, tasks, holds, along).decide(also)
    of_the_fit = session.options.changed(("fit_rows", "keep_zero_rows"))
    return result | contest | {
        "choice": None if best is RAW else best.settings | of_the_fit,
        "dimensions": session.table.dim,
        "output_dimensions": best.width(session.table.dim),
    }, best


def _size_as_choice(sizes: dict[str, Any]) -> dict[str, Any]:
    """What a contest of methods would tell, from the table of sizes."""
    best = sizes.get("best", sizes["sizes"][0])
    return {
        "tasks": [best["task"]],
        "held_out": [best],
        "candidates": [
            {
                "settings": entry["settings"],
                "is_default": False,
                "sampled_rows": entry["sampled_rows"],
                "tuning": entry["tuning"],
                "held_out": {entry["task"]: entry["after"]},
            }
            for entry in sizes["sizes"]
        ],
        "unscored": [],
    }

"""A stage made of steps that a stopped job does not do again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from abtt.engine.runner import Runner, ignore
from abtt.storage.checkpoint import Done, checkpointed
from abtt.storage.location import Location


@dataclass(frozen=True)
class Step:
    name: str  # the same in every run of the job
    work: Callable[[], Done]
    rows: int = 0
    result: type[Done] = Done
    is_small: bool = False  # so the client of a cluster, which would only wait, does it itself


def _perform(folder: Location, step: Step) -> Done:
    return checkpointed(folder, step.name, step.result, step.work)


def run_steps(
    stage: str,
    steps: list[Step],
    folder: Location,
    runner: Runner,
    meanwhile: Callable[[], None] = ignore,
) -> list[Any]:
    """`meanwhile` is a little work for the client, as for `Runner.map`."""
    kept = {index for index, step in enumerate(steps) if step.is_small and runner.is_cluster}
    sent = [index for index in range(len(steps)) if index not in kept]
    results: list[Any] = [None] * len(steps)
    with runner.monitor.stage(stage, sum(step.rows for step in steps) or None) as advance:

        def note(index: int, done: Done) -> None:
            results[index] = done
            advance(steps[index].rows)
            runner.monitor.count_task(stage, done.reused)

        def own_work() -> None:
            meanwhile()
            for index in kept:
                note(index, _perform(folder, steps[index]))

        tasks, perform = [steps[index] for index in sent], partial(_perform, folder)
        runner.map(stage, perform, tasks, lambda place, done: note(sent[place], done), own_work)
    return results

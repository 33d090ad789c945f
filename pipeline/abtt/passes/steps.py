"""A stage made of steps that a stopped job does not do again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from abtt.files.location import Location
from abtt.passes.runner import Runner
from abtt.store.checkpoint import Done, checkpointed


@dataclass(frozen=True)
class Step:
    name: str  # the same in every run of the job
    work: Callable[[], Done]
    rows: int = 0
    result: type[Done] = Done


def _perform(folder: Location, step: Step) -> Done:
    return checkpointed(folder, step.name, step.result, step.work)


def run_steps(stage: str, steps: list[Step], folder: Location, runner: Runner) -> list[Any]:
    with runner.monitor.stage(stage, sum(step.rows for step in steps) or None) as advance:

        def on_result(index: int, done: Done) -> None:
            advance(steps[index].rows)
            runner.monitor.count_task(stage, done.reused)

        return runner.map(stage, partial(_perform, folder), steps, on_result)

"""Reads a whole store and lists what is wrong with it."""

from functools import partial

from abtt.errors import InputError
from abtt.passes.runner import Runner, interruptible
from abtt.store.reader import Store
from abtt.table.table import Table


def _problem(check: partial) -> list[str]:
    try:
        check()
    except InputError as error:
        return [error.cause]
    return []


def _chunk_problems(part: Table) -> list[str]:
    return [
        found for chunk in interruptible(part.stored) for found in _problem(partial(chunk.load))
    ]


def find_problems(store: Store, runner: Runner) -> list[str]:
    parts = store.table.split(runner.plan.sizes.part_rows)
    with runner.monitor.stage("verify", store.table.rows) as advance:
        found = runner.map("verify", _chunk_problems, parts, lambda i, _: advance(parts[i].rows))
        found += [_problem(partial(store.check_file, name)) for name in store.manifest.files]
    return [problem for problems in found for problem in problems]

"""Reads a whole store and lists what is wrong with it."""

from functools import partial

from abtt.errors import InputError
from abtt.files.digest import HashedRange
from abtt.files.location import Location
from abtt.passes.runner import Runner, interruptible
from abtt.publish.dataset import DatasetDestination, DatasetManifest, PartEntry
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
        found
        for chunk in interruptible(part.stored)
        for found in _problem(partial(list, chunk.blocks()))
    ]


def find_problems(store: Store, runner: Runner) -> list[str]:
    parts = store.table.split(runner.plan.sizes.part_rows)
    with runner.monitor.stage("verify", store.table.rows) as advance:
        found = runner.map("verify", _chunk_problems, parts, lambda i, _: advance(parts[i].rows))
        found += [_problem(partial(store.check_file, name)) for name in store.manifest.files]
    return [problem for problems in found for problem in problems]


def _is_intact(folder: Location, item: tuple[str, PartEntry]) -> bool:
    name, part = item
    return HashedRange(name, 0, part.size, part.hash).is_intact(folder)


def find_dataset_problems(
    dest: DatasetDestination, manifest: DatasetManifest, runner: Runner
) -> list[str]:
    folder, found = dest.location, dest.found_parts()
    parts = [(dest.path_of(name, part), part) for name, part in manifest.parts.items()]
    with runner.monitor.stage("verify", sum(part.rows for _, part in parts)) as advance:
        check = partial(_is_intact, folder)
        intact = runner.map("verify", check, parts, lambda i, _: advance(parts[i][1].rows))
    problems = [
        f"{folder / name} is {'damaged or swapped' if name in found else 'missing'}"
        for (name, part), is_intact in zip(parts, intact, strict=True)
        if not is_intact or found[name][0] != part.size
    ]
    strays = sorted(found.keys() - dict(parts).keys())
    return problems + [f"{folder / name} is no part of the result" for name in strays]

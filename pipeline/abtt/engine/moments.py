"""A table's moments: taken part by part, then merged by a fixed tree."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from abtt.engine.overlap import fetched
from abtt.engine.runner import Runner, interruptible
from abtt.engine.steps import Step, run_steps
from abtt.engine.weights import Weighting
from abtt.maths.moments import Accumulator, Moments, merge
from abtt.storage.checkpoint import Done
from abtt.storage.digest import HashedRange, HashingWriter
from abtt.storage.location import Location
from abtt.table.block import Block
from abtt.table.table import Table

_FILES_PER_TASK = 16


def append_moments(out: HashingWriter, name: str, moments: Moments) -> HashedRange:
    out.write(np.array([moments.rows, moments.weight, moments.dim], np.float64))
    out.write(moments.mean)
    out.write(np.ascontiguousarray(moments.covariance))
    return out.cut(name)


def read_moments(folder: Location, saved: HashedRange) -> Moments:
    values = saved.read(folder).view(np.float64)
    dim = int(values[2])
    mean, covariance = values[3 : 3 + dim].copy(), values[3 + dim :].reshape(dim, dim)
    return Moments(int(values[0]), float(values[1]), mean, covariance)


def merge_pair(left: Moments, right: Moments) -> Moments:
    return merge((left, right), left.dim)


def moments_of_blocks(blocks: Iterable[Block], dim: int, weighting: Weighting) -> Moments:
    accumulator = Accumulator(dim)
    for block in interruptible(blocks):
        accumulator.add_rows(block.vectors, weighting.of(block))
        del block  # so that the next block takes this one's memory
    return accumulator.finish()


def _of_part(weighting: Weighting, part: Table) -> Moments:
    return moments_of_blocks(part.blocks(), part.dim, weighting)


def _saved(weighting: Weighting, folder: Location, name: str, part: Table) -> Done:
    moments = _of_part(weighting, part)
    with (folder / name).create(staging=folder) as file:
        return Done([append_moments(HashingWriter(file), name, moments)])


def _merge_files(folder: Location, dim: int, files: list[HashedRange]) -> Moments:
    return merge(fetched(partial(read_moments, folder), files, folder, files[0].length), dim)


def merge_saved(files: list[HashedRange], folder: Location, dim: int, runner: Runner) -> Moments:
    groups = [files[i : i + _FILES_PER_TASK] for i in range(0, len(files), _FILES_PER_TASK)]
    return runner.reduce("merge", partial(_merge_files, folder, dim), merge_pair, groups)


def table_moments(
    table: Table, weighting: Weighting, runner: Runner, folder: Location | None = None
) -> Moments:
    """One pass over the rows. With a `folder`, a stopped run can resume it."""
    if weighting.fit_rows is not None:
        table = table.head(max(1, weighting.fit_rows - weighting.rows_before))
    if folder is None:
        return runner.scan_parts("moments", table, partial(_of_part, weighting), merge_pair)
    steps = []
    for part in table.split(runner.plan.sizes.part_rows):
        name = f"moments-{weighting.key}-{part.first_row}"
        steps.append(Step(name, partial(_saved, weighting, folder, name, part), part.rows))
    results = run_steps("moments", steps, folder, runner)
    return merge_saved([done.written[0] for done in results], folder, table.dim, runner)

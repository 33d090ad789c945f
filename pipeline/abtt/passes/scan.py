"""A pass that sums a table up, block by block."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

from abtt.passes.runner import Runner, interruptible
from abtt.table.block import Block
from abtt.table.table import Table

T = TypeVar("T")


def _fold(summarise: Callable[[Block], T], combine: Callable[[T, T], T], part: Table) -> T:
    return reduce(combine, map(summarise, interruptible(part.blocks())))


def scan_parts(
    name: str,
    table: Table,
    runner: Runner,
    summarise: Callable[[Table], T],
    combine: Callable[[T, T], T],
) -> T:
    """`combine` always gets the earlier rows' summary first."""
    parts = table.split(runner.plan.sizes.part_rows)
    with runner.monitor.stage(name, table.rows) as advance:
        return runner.reduce(name, summarise, combine, parts, lambda i: advance(parts[i].rows))


def scan(
    name: str,
    table: Table,
    runner: Runner,
    summarise: Callable[[Block], T],
    combine: Callable[[T, T], T],
) -> T:
    return scan_parts(name, table, runner, partial(_fold, summarise, combine), combine)

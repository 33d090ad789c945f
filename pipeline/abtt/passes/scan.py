"""A pass that sums a table up, block by block."""

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeVar

from abtt.formats.block import Block
from abtt.formats.table import Table
from abtt.passes.runner import Runner, interruptible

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
    parts = table.split(runner.plan.chunking.part_rows)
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

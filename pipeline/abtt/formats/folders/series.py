"""Parts whose names, such as train-00003-of-00008, say how many there should be."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import count

from abtt.errors import InputError, quoted
from abtt.publish.workspace import receipt_of
from abtt.storage.location import Location
from abtt.storage.tree import Tree

_ONE_OF = re.compile(r"(.*?)(?<![0-9])([0-9]{1,9}+)-of-([0-9]{1,9}+)(?![0-9])([^/]*)")


def _is_our_whole_result(folder: Location, names: Collection[str]) -> bool:
    """It mirrors the parts that a glob chose, so it may have a few of a series."""
    record = receipt_of(folder)
    with suppress(OSError, ValueError, LookupError, TypeError):
        return record.exists() and set(json.loads(record.read_bytes())["parts"]) == set(names)
    return False


def _refusal(tree: Tree, parts: list[re.Match[str]]) -> InputError | None:
    """`parts` have one name before their number."""
    first, total = parts[0], int(parts[0][3])

    def glob(ending: str) -> str:
        return f"'{tree.root}/{first[1]}*-of-{first[3]}{ending}'"

    if other := next((part for part in parts if int(part[3]) != total), None):
        return InputError(
            f"{tree.root} holds two series of parts, {quoted(first[0])} and {quoted(other[0])}, "
            "so it may hold rows twice",
            f"Delete the old series, or choose one with a glob such as {glob('*')}.",
        )
    if tree.pattern:  # it may choose a few parts on purpose
        return None
    by_number: dict[int, re.Match[str]] = {}
    for part in parts:
        if (twin := by_number.setdefault(int(part[2]), part)) is not part:
            return InputError(
                f"{tree.root} holds two series of parts, {quoted(twin[0])} and {quoted(part[0])}, "
                "so it may hold rows twice",
                f"Delete the old series, or choose with a glob such as {glob(part[4])}.",
            )
    if len(by_number) < total:
        missing = next(n for n in count(int(total in by_number)) if n not in by_number)
        return InputError(
            f"{tree.root} has only {len(by_number):,} of the {total:,} parts named "
            f"{quoted(first[1] + '…')}: the one numbered {missing} is missing",
            f"Copy the rest there. To read only those that it has, give the glob {glob('*')}.",
        )
    return None


def refuse_broken_series(tree: Tree, names: Collection[str]) -> None:
    """A number alone promises nothing: Spark skips those of its empty tasks."""
    series = defaultdict(list)
    for part in filter(None, map(_ONE_OF.fullmatch, names)):
        series[part[1]].append(part)
    refusal = next(filter(None, (_refusal(tree, parts) for parts in series.values())), None)
    if refusal and not _is_our_whole_result(tree.root, names):
        raise refusal

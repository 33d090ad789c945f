"""The Arrow type that holds some JSON values without changing any of them."""

from collections import defaultdict
from itertools import chain
from types import NoneType
from typing import Any, TypedDict

import pyarrow as pa

_SPARE_KEYS = 500  # each takes room in every row, also in those that lack it
_EXACT_IN_A_FLOAT = 2**53
_PYTHON_TYPES = {"null": NoneType, "bool": bool, "string": str, "double": float}


def python_type(dtype: pa.DataType) -> Any:
    """For msgspec, which refuses 1.5 as an integer where Arrow would cut it short."""
    if pa.types.is_struct(dtype):
        members = {field.name: python_type(field.type) | None for field in dtype}
        return TypedDict("Object", members, total=False)  # type: ignore[operator]
    if pa.types.is_list(dtype):
        return list[python_type(dtype.value_type) | None]  # type: ignore[misc]
    return _PYTHON_TYPES.get(str(dtype), int)


class Seen:
    """What the values at one place in the rows have been so far."""

    def __init__(self) -> None:
        self.kinds: set[type] = set()
        self.lowest = self.highest = 0  # of the integers
        self.items: Seen | None = None  # of the lists
        self.members: dict[str, Seen] = {}  # of the objects
        self.most_members = 0  # that one object had
        self.has_too_many_keys = False  # as when the keys are data; `members` then lacks some

    def add(self, values: list[Any]) -> None:
        kinds = set(map(type, values))
        self.kinds |= kinds - {NoneType}
        if int in kinds:
            integers = [value for value in values if type(value) is int]
            self.lowest = min(self.lowest, *integers)
            self.highest = max(self.highest, *integers)
        if list in kinds:
            self.items = self.items or Seen()
            self.items.add(list(chain.from_iterable(v for v in values if type(v) is list)))
        if dict in kinds:
            self._add_objects([value for value in values if type(value) is dict])

    def _add_objects(self, objects: list[dict[str, Any]]) -> None:
        self.most_members = max(self.most_members, *map(len, objects))
        by_name = defaultdict(list)
        for name, value in chain.from_iterable(each.items() for each in objects):
            by_name[name].append(value)
        for name, values in by_name.items():
            if name in self.members or len(self.members) < self.most_members + _SPARE_KEYS:
                self.members.setdefault(name, Seen()).add(values)
            else:
                self.has_too_many_keys = True

    def field(self, name: str) -> pa.Field:
        """Values that no one type holds stay JSON text."""
        dtype = self._type()
        return pa.field(name, pa.json_() if dtype is None else dtype)

    def _type(self) -> pa.DataType | None:
        if not self.kinds:
            return pa.null()
        if self.kinds == {str}:
            return pa.string()
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds <= {int, float}:
            return self._number_type()
        if self.kinds == {list} and self.items:
            item = self.items._type()
            return None if item is None else pa.list_(item)
        if self.kinds == {dict} and self.members and not self.has_too_many_keys:
            members = {name: seen._type() for name, seen in self.members.items()}
            return None if None in members.values() else pa.struct(members)
        return None

    def _number_type(self) -> pa.DataType | None:
        if float in self.kinds:
            is_exact = max(-self.lowest, self.highest) <= _EXACT_IN_A_FLOAT
            return pa.float64() if is_exact else None
        if self.lowest >= -(2**63) and self.highest < 2**63:
            return pa.int64()
        return pa.uint64() if self.lowest >= 0 and self.highest < 2**64 else None

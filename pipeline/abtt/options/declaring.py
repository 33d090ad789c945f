"""How one setting is spelled, checked and explained."""

import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from abtt.errors import UsageError, quoted

_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?)b?|b?)", re.IGNORECASE)
# What each kind of value may be given as, and what a message calls that.
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    str: (str, "text"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
}


def one_of(choices: Iterable[str]) -> str:
    return " or ".join(", ".join(choices).rsplit(", ", 1))


@dataclass(frozen=True)
class Option:
    group: str  # commands and functions take whole groups
    metavar: str  # stands for the value in the help; empty for a switch
    help: str
    kind: type = str
    flag: str = ""  # if it is not the name with dashes
    least: float = 0
    most: float = math.inf
    choices: Collection[str] = ()
    parse: Callable[[Any], Any] | None = None  # takes the place of the check of its kind
    is_path: bool = False  # a job file gives it relative to itself

    def checked(self, name: str, value: Any) -> Any:
        if name == "transform" and hasattr(value, "_affine"):  # an abtt.Transform
            return value._affine
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = self.parse(value) if self.parse else self._of_kind(name, value)
        if self.choices and value not in self.choices:
            raise UsageError(
                f"there is no {name} {quoted(value)}", f"Choose {one_of(self.choices)}."
            )
        return value

    def _of_kind(self, name: str, value: Any) -> Any:
        accepted, wanted = _KINDS[self.kind]
        fits = isinstance(value, accepted) and isinstance(value, bool) == (self.kind is bool)
        if is_number := self.kind in (int, float):
            fits = fits and self.least <= value <= self.most and value != math.inf
            upper = "or more" if self.most == math.inf else f"to {self.most}"
            wanted += f", {self.least} {upper}"
        if not fits:
            name = "D (components)" if name == "components" else name
            raise UsageError(
                f"{name} is {quoted(str(value) if is_number else repr(value))}",
                f"It must be {'a path' if self.is_path else wanted}.",
            )
        return self.kind(value) if is_number else value


def option(group: str, metavar: str, help: str, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(group, metavar, help, **more)})


def switch(group: str, help: str, **more: Any) -> Any:
    return option(group, "", help, default=False, kind=bool, **more)


def on_or_off(group: str, help: str) -> Any:
    """A switch that is None unless it is given, because the table decides its default."""
    return option(group, "", help, kind=bool)


def count(group: str, help: str, **more: Any) -> Any:
    return option(group, "N", help, kind=int, least=1, **more)


def parse_size(size: object) -> int:
    """Bytes from a number, or from text such as 600MB or 2GiB."""
    if not (match := _SIZE.fullmatch(str(size).strip())) or not float(match[1]):
        raise UsageError(
            f"the memory limit {quoted(str(size))} is not a size", "Try 600MB or 2GiB."
        )
    power = " kmgt".index((match[2] or " ").lower())
    return max(1, int(float(match[1]) * (1024 if match[3] else 1000) ** power))


def dtype_name(value: object) -> str:
    import numpy as np

    return np.dtype(value).name if isinstance(value, type | np.dtype) else str(value)

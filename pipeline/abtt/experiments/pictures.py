"""Picture files."""

from collections.abc import Callable
from typing import Any

from abtt.errors import UsageError, require
from abtt.evaluation.plotting import render
from abtt.files.location import Location
from abtt.files.small import refuse_existing, write_whole


def picture_target(path: str, overwrite: bool) -> Location:
    """Checked before the work that it will show."""
    target = Location.parse(path)
    if not target.name.lower().endswith((".png", ".svg")):
        raise UsageError(f"{target} is no name for a picture", "End it in .png or .svg.")
    require("matplotlib", "eval")
    refuse_existing(target, overwrite)
    return target


def write_picture(target: Location, draw: Callable[[Any], None], overwrite: bool) -> None:
    write_whole(target, render(draw, target.name.lower()[-3:], (7, 5)), overwrite)

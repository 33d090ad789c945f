"""Matplotlib without pyplot, so that no display or global state is involved."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from abtt.errors import UsageError, require
from abtt.storage.location import Location
from abtt.storage.small import refuse_existing, write_whole

BEFORE, AFTER = "#6b7280", "#1d6fd1"
_STYLE = {
    # A token such as $x$ is text, not a formula.
    "text.parse_math": False,
    "text.usetex": False,
    # The viewer draws the letters, so a token in any script shows.
    "svg.fonttype": "none",
    "svg.hashsalt": "abtt",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render(
    draw: Callable[[Any], None], kind: str = "svg", size: tuple[float, float] = (5, 3.4)
) -> bytes:
    """The image of what `draw` puts on one pair of axes."""
    matplotlib = require("matplotlib", "eval")
    from matplotlib.figure import Figure

    out = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        metadata = {"Date": None} if kind == "svg" else None
        figure.savefig(out, format=kind, dpi=150, metadata=metadata)
    return out.getvalue()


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

"""The report's figures. Each draws one result on one pair of axes."""

from itertools import cycle
from typing import Any

import numpy as np

from abtt.errors import printable
from abtt.evaluation.plotting import AFTER, BEFORE
from abtt.evaluation.tasks import task_named
from abtt.evaluation.wording import has_frequencies, weighted_by
from abtt.maths.value_types import VALUE_TYPES

Figures = dict[str, Any]
_SIDES = (("before", BEFORE), ("after", AFTER))
_LINES = (AFTER, "#b45309", "#7c3aed")
_LABELLED_WORDS = 12


def spectrum(result: Figures, axes: Any) -> None:
    for side, colour in _SIDES:
        ratios = 100 * np.array(result[side]["variance_ratios"])
        axes.plot(np.arange(1, len(ratios) + 1), ratios, ".-", color=colour, label=side, ms=3)
    axes.set(xscale="log", xlabel="component", ylabel="share of variance (%)", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.legend()


def frequency(result: Figures, axes: Any) -> None:
    sample = result["frequency"]["sample"]
    axes.set(xlabel="first coefficient", ylabel="second coefficient")
    if not sample:
        return
    sample = sorted(sample, key=lambda point: point["log_frequency"])
    points = np.array([[*point["coefficients"], 0][:2] for point in sample])
    if not has_frequencies(result):
        axes.scatter(*points.T, c=AFTER, s=6, linewidths=0, rasterized=True)
        return
    shades = [point["log_frequency"] for point in sample]
    dots = axes.scatter(*points.T, c=shades, s=6, linewidths=0, rasterized=True)
    axes.figure.colorbar(dots, label=result["frequency"]["measure"])
    # The most frequent words first, each only where it has room.
    scaled = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-30)
    placed: list[int] = []
    for index in reversed(range(len(sample))):
        if all((np.abs(scaled[index] - scaled[other]) > (0.25, 0.12)).any() for other in placed):
            placed.append(index)
            box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
            text = printable(sample[index]["word"])[:20]
            axes.annotate(text, points[index], fontsize=8, ha="center", bbox=box)
        if len(placed) == _LABELLED_WORDS:
            break


def partition(result: Figures, axes: Any) -> None:
    every = np.concatenate([result[side]["z"] for side, _ in _SIDES])
    edges = np.linspace(min(every.min(), 0.99), max(every.max(), 1.01), 41)
    for side, colour in _SIDES:
        axes.hist(result[side]["z"], edges, color=colour, alpha=0.75, label=side)
    axes.set(xlabel="Z(c) / mean Z", ylabel="directions")
    axes.legend()


def remainder(result: Figures, axes: Any) -> None:
    rest = result["remainder"]
    index = rest["components"] + 1 + np.arange(len(rest["singular_values"]))
    axes.plot(index, rest["singular_values"], color=AFTER, label="these vectors")
    axes.plot(index, rest["gaussian_singular_values"], "--", color=BEFORE, label="Gaussian matrix")
    axes.set(xlabel="component", ylabel="relative singular value", ylim=(0, None))
    axes.legend()


def curve(result: Figures, axes: Any) -> None:
    points = result["curve"]["points"]
    counts = [point["components"] for point in points]
    for (task, raw), colour in zip(result["curve"]["raw"].items(), cycle(_LINES), strict=False):
        scores = [point["scores"][task] for point in points]
        axes.plot(counts, scores, ".-", color=colour, label=task_named(task).title)
        axes.axhline(raw, color=colour, linestyle="--", linewidth=0.8)
    if (used := marked_components(result)) is not None:
        axes.axvline(used, color=BEFORE, linewidth=0.8)
        top = axes.get_xaxis_transform()
        axes.text(used, 1.02, f"used: D = {used}", transform=top, ha="center", weight="bold")
    # The first few steps matter most, so they get the room.
    axes.set_xscale("symlog", linthresh=5, linscale=1)
    axes.set_xticks(counts, map(str, counts))
    axes.set_xlim(left=-0.3)
    axes.minorticks_off()
    axes.set(xlabel="D, the number of directions removed", ylabel="score")
    axes.figure.legend(loc="outside lower center", ncols=2)


def sizes(result: Figures, axes: Any) -> None:
    for kind, colour in zip(VALUE_TYPES, cycle((BEFORE, *_LINES[::-1])), strict=False):
        own = [entry for entry in result["sizes"] if entry["settings"]["dtype"] == kind]
        if not own:
            continue
        x, alone, rescored = (
            [entry[key] for entry in own]
            for key in ("bytes", "without_rescoring", "with_rescoring")
        )
        axes.plot(x, alone, "o-", color=colour, label=kind, ms=4)
        axes.plot(x, rescored, "o--", color=colour, ms=4, mfc="white", linewidth=0.9, zorder=1)
    if sampled := [entry for entry in result["sizes"] if entry["sampled_rows"]]:
        x, alone = ([entry[key] for entry in sampled] for key in ("bytes", "without_rescoring"))
        axes.plot(x, alone, "x", color="black", label="sampled")
    best = result["smallest"]
    axes.plot(best["bytes"], best["after"], "o", color="black", mfc="none", ms=12)
    ticks = sorted({entry["bytes"] for entry in result["sizes"]})
    axes.set(xscale="log", xlabel="searched bytes a row", ylabel=f"score ({best['dataset']})")
    axes.set_xticks(ticks, map("{:,}".format, ticks))
    axes.minorticks_off()
    axes.grid(axis="y", linewidth=0.3)
    axes.figure.legend(loc="outside lower center", ncols=len(VALUE_TYPES))


def marked_components(result: Figures) -> int | None:
    """The curve is of the plain method, so another method's D has no place on it."""
    is_plain = result["method"] == "abtt" and not weighted_by(result["settings"])
    return result["components"] if is_plain else None

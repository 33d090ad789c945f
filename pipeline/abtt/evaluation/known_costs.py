"""What a setting has cost on a task elsewhere. The figures are in docs/methods.md."""

from collections.abc import Mapping
from typing import Any

from abtt.maths.methods import METHODS


def known_cost(task: str, settings: Mapping[str, Any]) -> str | None:
    method = settings["method"]
    if task == "sts" and method in ("whiten", "conceptor", "cap") and "lengths" not in settings:
        return f"{method} has scored below the raw vectors on a sub-word table"
    if task != "analogy":
        return None
    by_counts = "counts" in settings and "lengths" not in settings
    if METHODS[method].by_frequency or "weights" in settings or by_counts:
        return "a fit weighted by frequency has cost several points on GloVe"
    return {
        "ppa-pca": "ppa-pca has cost several points on GloVe",
        "cap": "cap has cost nothing on GloVe, and many points on a sub-word table",
        "abtt": "abtt has cost little or nothing on GloVe, and two points on a sub-word table",
    }.get(method)

"""Results as the words and table rows that the terminal and the report share."""

from typing import Any

from abtt.evaluation.tasks import task_named

Entry = dict[str, Any]

SCORE_COLUMNS = ("data set", "before", "after", "change", "95% interval", "covered", "")
_MEASURES = {
    "mean_norm": "norm of the mean",
    "average_norm": "average norm",
    "isotropy": "isotropy, min Z / max Z",
    "isotropy_first_order": "its first-order approximation",
    "isotropy_second_order": "its second-order approximation",
    "z_spread": "spread of Z(c) / mean Z",
    "isoscore": "IsoScore",
}


def title(result: Entry) -> str:
    count = f", D = {result['components']}" if result["components"] is not None else ""
    shape = f"{result['words']:,} words × {result['dimensions']:,}"
    return f"{result['source']}: {shape}; {result['method']}{count}"


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def verdict(summary: list[Entry]) -> str:
    better, worse, unclear = (
        [task_named(entry["task"]).title for entry in summary if entry["verdict"] == kind]
        for kind in ("better", "worse", "no clear change")
    )
    if not (better or worse or unclear):
        return "No verdict: too few items could be scored."
    if not better and not worse:
        return f"It made no clear difference to {_listed(unclear)}."
    opening = "It is a trade-off" if better and worse else "It helped" if better else "It hurt"
    parts = (("better on", better), ("worse on", worse), ("no clear change on", unclear))
    return f"{opening}: {'; '.join(f'{how} {_listed(names)}' for how, names in parts if names)}."


def score_cells(entry: Entry, name: str | None = None) -> tuple[str, ...]:
    name, covered = name or entry["dataset"], f"{entry['covered']:,}/{entry['total']:,}"
    if entry["before"] is None:
        return name, "", "", "", "", covered, "too few words or scores"

    def figure(when: str) -> str:
        spread = entry.get(f"{when}_spread")
        return f"{entry[when]:.2f}" + ("" if spread is None else f" ± {spread:.1f}")

    change = f"{entry['after'] - entry['before']:+.2f}"
    if entry["verdict"] is None:
        return name, figure("before"), figure("after"), change, "", covered, "too few items"
    interval = f"{entry['low']:+.2f} to {entry['high']:+.2f}"
    return name, figure("before"), figure("after"), change, interval, covered, entry["verdict"]


def summary_rows(summary: list[Entry]) -> list[tuple[str, ...]]:
    return [score_cells(e, f"{task_named(e['task']).title} ({e['dataset']})") for e in summary]


def score_tables(result: Entry) -> dict[str, list[tuple[str, ...]]]:
    tables: dict[str, list[tuple[str, ...]]] = {}
    for entry in result["scores"]:
        tables.setdefault(task_named(entry["task"]).title, []).append(score_cells(entry))
    for entry in result["means"]:
        tables[task_named(entry["task"]).title].append(
            score_cells(entry, f"mean: {entry['dataset']}")
        )
    return tables


def _figure(value: float) -> str:
    return f"{value:.2e}" if 0 < abs(value) < 1e-3 else f"{value:.4f}"


def geometry_rows(result: Entry) -> list[tuple[str, ...]]:
    sides = (result["before"], result["after"])
    rows = [(label, *(_figure(side[key]) for side in sides)) for key, label in _MEASURES.items()]
    tops = (" ".join(f"{ratio:.4f}" for ratio in side["variance_ratios"][:3]) for side in sides)
    return [*rows, ("largest shares of variance", *tops)]


def remainder_text(result: Entry) -> list[str]:
    rest = result["remainder"]
    ours, noise = rest["singular_values"], rest["gaussian_singular_values"]
    return [
        f"Past the first {rest['components']}, relative singular values run from {ours[0]:.2f} to "
        f"{ours[-1]:.2f}; a Gaussian matrix's run from {noise[0]:.2f} to {noise[-1]:.2f}.",
        f"D·A² = {rest['d_a_squared']:.1f}, against d = {result['dimensions']:,}, where A = "
        f"{rest['largest_coefficient']:.2f} is the largest removed coefficient of any word.",
    ]


def direction_label(result: Entry, index: int) -> str:
    direction = result["directions"][index]
    label = f"Direction {index + 1}" + (" (removed)" if direction["removed"] else "")
    if direction["pearson"] is None:
        return label
    return f"{label}: Pearson {direction['pearson']:+.3f} with {result['frequency']['measure']}"

"""Results as the words and table rows that the terminal and the report share."""

import math
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from abtt.evaluation import glossary
from abtt.evaluation.tasks import task_named
from abtt.maths.methods import METHODS
from abtt.maths.value_types import SHORTLIST
from abtt.options import OPTIONS, flag_of

Entry = dict[str, Any]

SCORE_COLUMNS = ("data set", "before", "after", "change", "95% interval", "covered", "")
_LANGUAGE_COVERAGE = 0.8
ORDERED = f"a Hamming shortlist of {SHORTLIST}, ordered by the rows' own bytes"


def weighted_by(settings: Entry) -> str | None:
    """What the rows were weighted by in the fit, if they were."""
    method = METHODS.get(settings.get("method", ""))
    # Beside --lengths, counts weight only a fit that goes by frequency anyway.
    has_counts = settings.get("counts") and not settings.get("lengths")
    if not (settings.get("weights") or has_counts or (method and method.by_frequency)):
        return None
    return "word counts" if settings.get("counts") and settings.get("weights") != "rank" else "rank"


def method_and_count(result: Entry) -> str:
    count = result["components"]
    return result["method"] + ("" if count is None else f", D = {count}")


def flags_of(settings: Mapping[str, Any]) -> Iterator[str]:
    """The words of a command that gives these settings."""
    for name, value in settings.items():
        if OPTIONS[name].kind is not bool:
            yield from (flag_of(name), str(value))
        else:
            yield flag_of(name) if value else flag_of(name).replace("--", "--no-")


def as_flags(settings: Mapping[str, Any]) -> str:
    return shlex.join(flags_of(settings))


def name_of_rows(result: Entry) -> str:
    return "words" if result["holds"] == "words" else "rows"


def has_frequencies(result: Entry) -> bool:
    """The order of documents says nothing of how frequent they are."""
    return result["holds"] == "words" or result["frequency"]["measure"] == "log count"


def setting(result: Entry) -> str:
    kind = result["settings"].get("dtype")
    if kind and result["method"] == "none":
        return f"the same values, as {kind}"
    weights = f", weighted by {by}" if (by := weighted_by(result["settings"])) else ""
    lengths = f", lengths by {result['lengths']}" if result.get("lengths") else ""
    return method_and_count(result) + weights + lengths + f", as {kind}" * bool(kind)


def title(result: Entry) -> str:
    shape = f"{result['words']:,} {name_of_rows(result)} × {result['dimensions']:,}"
    done = setting(result)
    if second := result.get("after_source"):
        done = f"'after' is {second}, with {result['output_dimensions']:,} dimensions"
    return f"{result['source']}: {shape}; {done}"


def signed(value: float, digits: int = 2) -> str:
    return f"{value:+.{digits}f}" if round(value, digits) else f"{0:.{digits}f}"


def interval(entry: Entry, digits: int = 2) -> str:
    return f"{signed(entry['low'], digits)} to {signed(entry['high'], digits)}"


def listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _name(entry: Entry) -> str:
    has_float_queries = "unprocessed_bits" in entry and not entry["dataset"].endswith("queries")
    return entry["dataset"] + ", float queries" * has_float_queries


def search_notes(result: Entry) -> Iterator[str]:
    """Which figure is which."""
    searches = [entry for entry in result["scores"] if task_named(entry["task"]).has_queries]
    if worse := [e["dataset"] for e in searches if e["verdict"] == "worse"]:
        yield f"The verdict goes by the first ten hits alone. Clearly worse: {'; '.join(worse)}."
    if any("unprocessed_bits" in entry for entry in result["scores"]):
        yield (
            "'Bit queries' is a Hamming search, as a database does it, and the verdict goes by "
            "that. Few databases can search bits with float queries."
        )
        ordered = [e for e in result["scores"] if e["dataset"].endswith("bit queries")]
        if ordered and (score := ordered[0]["ordered_shortlist"]) is not None:
            yield (
                f"With its first {SHORTLIST} hits ordered by the float query, and no floats kept, "
                f"the Hamming search scores {score:.2f} on {ordered[0]['dataset'].split(',')[0]}."
            )
    if result["dtype"] == "bit2" and searches and not result["rescore"]:
        yield f"The search is {ORDERED}."
    if depth := result["rescore"]:
        yield (
            f"'After' is with the first {depth:,} hits ranked again by the original vectors, "
            "which must be kept too."
        )
    for key, subject in (
        ("without_rescoring", "Without rescoring, the scores are"),
        ("unprocessed_bits", "Unprocessed, the vectors' bits score"),
    ):
        if found := [f"{e[key]:.2f} on {_name(e)}" for e in result["scores"] if e.get(key)]:
            yield f"{subject} {'; '.join(found)}."


def verdict(summary: list[Entry]) -> str:
    better, worse, unclear = (
        [task_named(entry["task"]).title for entry in summary if entry["verdict"] == kind]
        for kind in ("better", "worse", "no clear change")
    )
    if not (better or worse or unclear):
        if kept := [entry["after"] for entry in summary if entry["verdict"] == "changed"]:
            return f"No verdict on quality: {kept[0]:.0f}% of the nearest neighbours stay the same."
        return "No verdict: too few items could be scored."
    if not better and not worse:
        return f"It made no clear difference to {listed(unclear)}."
    opening = "It is a trade-off" if better and worse else "It helped" if better else "It hurt"
    parts = (("better on", better), ("worse on", worse), ("no clear change on", unclear))
    return f"{opening}: {'; '.join(f'{how} {listed(names)}' for how, names in parts if names)}."


def second_time(result: Entry) -> list[str]:
    if not result["processed_by"]:
        return []
    return [
        f"This table had already been through {result['processed_by']}, so that is the effect of "
        "processing it a second time. To compare it with its original, give the original as the "
        "source, and this table as --after."
    ]


def setting_name(entry: Entry) -> str:
    return as_flags(entry["settings"]).removeprefix("--method ")


def choice_notes(result: Entry) -> Iterator[str]:
    """What a recommendation's choice does, and why one that scored more was passed over."""
    before, after = result["dimensions"], result["output_dimensions"]
    yield (
        f"The result has {after:,} dimensions"
        + f", in place of {before:,}" * (after != before)
        + "."
    )
    chosen, *others = result["candidates"]
    for other in others:
        if other["harms"] and other["tuning"] > chosen["tuning"]:
            harmed = listed([task_named(task).title for task in other["harms"]])
            yield f"It ties with {other['settings']['method']}, which harms {harmed}."


def coverage(entry: Entry) -> float:
    return entry["covered"] / (entry["total"] or 1)


def score_cells(entry: Entry, name: str | None = None) -> tuple[str, ...]:
    # Rounded down, so that 100% means all.
    name, covered = name or entry["dataset"], f"{math.floor(100 * coverage(entry) + 1e-9)}%"
    if entry["before"] is None:
        return name, "", "", "", "", covered, "no score"

    def figure(when: str) -> str:
        spread = entry.get(f"{when}_spread")
        return f"{entry[when]:z.2f}" + ("" if spread is None else f" ± {spread:.1f}")

    change = signed(entry["after"] - entry["before"])
    if entry["verdict"] is None:
        return name, figure("before"), figure("after"), change, "", covered, "too few"
    outcome = "unclear" if entry["verdict"] == "no clear change" else entry["verdict"]
    return name, figure("before"), figure("after"), change, interval(entry), covered, outcome


def languages_left_out(result: Entry) -> list[str]:
    """A table holds some words of other languages by chance, and a score on those is noise."""
    means = [entry for entry in result["means"] if entry["dataset"] in glossary.LANGUAGES]
    kept = {entry["dataset"] for entry in result["summary"]}
    if means and not kept & set(glossary.LANGUAGES):
        kept.add(max(means, key=coverage)["dataset"])
    rare = (entry["dataset"] for entry in means if coverage(entry) < _LANGUAGE_COVERAGE)
    return [language for language in rare if language not in kept]


def languages_note(result: Entry) -> list[str]:
    if "similarity" not in shown_scores(result):
        return []
    names = [language.capitalize() for language in languages_left_out(result)]
    note = "sets are left out, as the table lacks many of their words."
    return [f"The {listed(names)} {note}"] if names else []


def shown_scores(result: Entry) -> dict[str, list[tuple[str, Entry]]]:
    """For each task, the name and the entry of each data set, and then of each mean."""
    hidden = {n for left in languages_left_out(result) for n in (left, *glossary.LANGUAGES[left])}
    unscored = {entry["task"] for entry in result["unscored"]}
    tables: dict[str, list[tuple[str, Entry]]] = {}
    for key, prefix in (("scores", ""), ("means", "mean of ")):
        for entry in result[key]:
            name = _name(entry)
            is_foreign = entry["task"] == "similarity" and name in hidden
            if not is_foreign and entry["task"] not in unscored:
                name = name.capitalize() if name in glossary.LANGUAGES else name
                tables.setdefault(entry["task"], []).append((prefix + name, entry))
    return tables


def geometry_rows(result: Entry) -> list[tuple[str, ...]]:
    """Each measure's label, its values before and after, and which way is good."""

    def figure(value: Any) -> str:
        if isinstance(value, list):
            return f"{sum(value[:3]):z.2%}"
        # A value under 1e-12 is the rounding error of a zero.
        return f"{value:.2e}" if 1e-12 < abs(value) < 1e-3 else f"{value:z.4f}"

    return [
        (measure.label, figure(result["before"][key]), figure(result["after"][key]), measure.good)
        for key, measure in glossary.MEASURES.items()
    ]


def transform_rows(result: Entry) -> list[tuple[str, str]]:
    switches = {"normalize": "scales rows to length 1", "keep_zero_rows": "keeps zero rows zero"}
    return [
        ("method", method_and_count(result)),
        ("dimensions", f"{result['dimensions']:,} → {result['output_dimensions']:,}"),
        ("norm of what it subtracts", f"{result['mean_norm']:.4g}"),
        ("lengths", f"by {result['lengths']}" if result["lengths"] else "none"),
        ("values", result["dtype"] or "float32"),
        *(("also", text) for key, text in switches.items() if result[key]),
        ("drift", "can be measured" if result["has_profile"] else "cannot be measured"),
        ("id", result["transform_id"][:12]),
    ]


def remainder_text(result: Entry) -> list[str]:
    rest = result["remainder"]
    ours, noise = rest["singular_values"], rest["gaussian_singular_values"]
    return [
        f"Past the first {rest['components']}, relative singular values run from {ours[0]:.2f} to "
        f"{ours[-1]:.2f}; a Gaussian matrix's run from {noise[0]:.2f} to {noise[-1]:.2f}.",
        f"D·A² = {rest['d_a_squared']:.1f}, against d = {result['dimensions']:,}, where A = "
        f"{rest['largest_coefficient']:.2f} is the largest removed coefficient of any row.",
    ]


def directions_note(result: Entry) -> str:
    count = len(result["before"]["z"])
    return f"The spread of Z is over a sample of {count:,} random directions, each on every row."


def direction_ends(result: Entry, index: int) -> list[list[str]]:
    """The keys at its two ends, unless the rows have none."""
    ends = [result["directions"][index][end] for end in ("positive", "negative")]
    return ends if any(map(any, ends)) else []


def direction_label(result: Entry, index: int) -> str:
    direction = result["directions"][index]
    label = f"Direction {index + 1}" + (" (removed)" if direction["removed"] else "")
    if direction["pearson"] is None or not has_frequencies(result):
        return label
    measure = result["frequency"]["measure"]
    return f"{label}: Pearson {signed(direction['pearson'], 3)} with {measure}"

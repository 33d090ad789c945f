"""The page's sentences: what was done, how it went, and what to do next."""

from datetime import datetime
from pathlib import PurePosixPath

from abtt.evaluation import wording
from abtt.evaluation.report.commands import Call
from abtt.evaluation.tune import size_table
from abtt.evaluation.tune.target import Target, run_command
from abtt.evaluation.wording import Entry
from abtt.maths.methods import METHODS

_KEPT_SUFFIXES = (".bin", ".vec", ".txt", ".parquet", ".npy")
_REMOVED = "subtracted the average that all of them share, and removed {strongest}"
_SHRUNK = "subtracted the average that all of them share, and toned down {strongest}"
_WHITENED = "subtracted the average that all of them share, and made every direction equally strong"
_DONE = {
    "abtt": _REMOVED,
    "abtt-uncentred": _REMOVED,
    "pvn": _SHRUNK,
    "cap": _SHRUNK,
    "pca": "subtracted the average that all of them share, and kept the strongest directions",
    "pca-uncentred": "kept only their strongest directions",
    "ppa-pca": "removed their average and {strongest}, shortened them, and did the removal again",
    "whiten": _WHITENED,
    "zipf-whiten": _WHITENED,
    "rotate": "removed the direction that all of them share, and spread the rest evenly",
    "truncate": "kept only their first numbers",
    "none": "left their values as they are",
    "conceptor": "toned down each direction, the stronger the more",
}


def short_name(path: str) -> str:
    return PurePosixPath(path).name


def day(result: Entry) -> str:
    created = datetime.fromisoformat(result["created"])
    return f"{created.day} {created:%B %Y}"


def _change(result: Entry) -> str:
    count, method = result["components"], result["method"]
    if count == 0 and method in ("abtt", "abtt-uncentred"):
        return "subtracted the average that all of them share"
    many = "directions" if count is None else f"{count} directions" if count != 1 else "direction"
    return _DONE.get(method, "transformed them").format(
        strongest=f"the {many} in which they vary most"
    )


def _searches(result: Entry) -> bool:
    return any(entry["task"] == "retrieval" for entry in result["summary"])


def what_was_done(result: Entry) -> str:
    settings, dim = result["settings"], result["dimensions"]
    if second := result.get("after_source"):
        return (
            f"“Before” is {short_name(result['source'])}, with vectors of {dim:,} numbers. “After” "
            f"is {short_name(second)}, with {result['output_dimensions']:,}. Each was scored as it "
            "is, on the items that both cover."
        )
    saved = settings.get("transform")
    actor = f"The saved transform {short_name(saved)}" if saved else "The tool abtt"
    has_words = result["holds"] == "words" and not ("sizes" in result or _searches(result))
    rows = "words or other items" if has_words else "documents"
    sentences = [
        f"The table describes {rows} by vectors of {dim:,} numbers, and "
        f"{'its first' if 'limit' in settings else 'all'} {result['words']:,} were used.",
        f"{actor} {_change(result)}.",
    ]
    if by := wording.weighted_by(settings):
        sentences.append(f"Frequent words counted for more in this, going by their {by}.")
    if result["output_dimensions"] != dim:
        sentences.append(f"Each vector now has {result['output_dimensions']:,} numbers.")
    if settings.get("normalize"):
        sentences.append("Each was then scaled to length 1.")
    if result["dtype"]:
        sentences.append(f"Each number was stored as {result['dtype']}.")
    if result.get("lengths"):
        sentences.append("Frequent words were then given shorter vectors.")
    return " ".join([*sentences, "This was a trial, so the file itself is unchanged."])


def method_line(result: Entry) -> str:
    known = METHODS.get(result["method"])
    return f"{wording.method_and_count(result)}. {known.help if known else ''}"


def headline(result: Entry) -> tuple[str, str]:
    """The verdict's opening words, and the rest of it."""
    opening, _, rest = result["verdict"].partition(": ")
    if opening.startswith("It made no clear difference"):
        return "It made no clear difference", "Any change is small enough to be chance."
    return opening.rstrip("."), rest[:1].upper() + rest[1:]


def size_lead(result: Entry) -> str:
    entry = result["smallest"]
    if entry is result["sizes"][0]:
        return "The curve shows how much each size loses."
    return (
        f"{size_table.outcome(result, entry)} It is the smallest size that loses little, chosen "
        "on half of the queries and scored on the others."
    )


def advises_size(result: Entry) -> bool:
    """For documents it does, unless a method searches better than the raw vectors."""
    return "sizes" in result and not result["recommendation"]["choice"]


def advised(found: Entry | None) -> Entry | None:
    """The settings of a recommendation, unless it is to keep the vectors as they are."""
    if found and not found["choice"] and size_table.can_shrink(found):
        return found["smallest"]["settings"]
    return found and found["choice"]


def _run(settings: Entry, target: Target, saves_transform: bool) -> str:
    source = PurePosixPath(str(target.session.source.place or "table").removesuffix(".gz"))
    name, suffix = f"{source.stem}-abtt", source.suffix
    job = target.job(name, settings, suffix if suffix in _KEPT_SUFFIXES else ".zarr")
    job |= {"save_transform": f"{name}.npz"} if saves_transform else {}
    return target.model_command(name, settings) or run_command(job)


def next_step(result: Entry, call: Call, target: Target) -> dict[str, str]:
    """The recommendation in words. It is the one that `tune` gives."""
    found = result["recommendation"]
    if settings := advised(found):
        if found["choice"]:
            method, notes = settings["method"], " ".join(wording.choice_notes(found))
            advice = f"Of {found['tried']} settings, the best uses the method {method}. {notes}"
        else:
            advice = "Use the advised size, or choose another with abtt tune."
        if searches := "sizes" in found:
            advice += " Every query must go through the saved transform too, with abtt apply."
        advice += " This command writes the result to a new file:"
        return {"advice": advice, "command": _run(settings, target, searches)}
    if found:
        advice = "Keep the original vectors, as no setting beats them. This command shows each:"
    elif "after_source" in result:
        advice = f"This command looks for the best setting for {short_name(result['source'])}:"
    elif call.benchmark.queries is not None:
        advice = (
            "Keep the original vectors until they can be tested. Too few searches could be scored; "
            "if their ids did not match, name the column that holds the ids:"
        )
        return {"advice": advice, "command": call.report_by_ids()}
    else:
        advice = (
            "Keep the original vectors until they can be tested. For words, give rated pairs with "
            "--similarity-file. For documents, give queries and their right answers:"
        )
        return {"advice": advice, "command": call.search_report()}
    return {"advice": advice, "command": call.tune()}

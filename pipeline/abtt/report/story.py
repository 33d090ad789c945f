"""The page's sentences: what was done, how it went, and what to do next."""

from datetime import datetime
from pathlib import PurePosixPath

from abtt.evaluation import wording
from abtt.evaluation.wording import Entry
from abtt.maths.methods import METHODS
from abtt.report.commands import Call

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
    saved = settings.get("transform")
    actor = f"The saved transform {short_name(saved)}" if saved else "The tool abtt"
    rows = "documents" if "sizes" in result or _searches(result) else "words or other items"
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
    return f"{wording.size_outcome(result, entry)} It is the smallest size that loses little."


def advises_size(result: Entry) -> bool:
    """For documents it does, unless the setting that was tried searches better than the raw."""
    return "sizes" in result and all(e["verdict"] != "better" for e in wording.as_searched(result))


def next_step(result: Entry, call: Call) -> dict[str, str]:
    verdicts = {e["verdict"] for e in wording.as_searched(result) if e["task"] != "overlap"}
    searches = _searches(result)
    is_free_saving = "no clear change" in verdicts and (
        result["output_dimensions"] < result["dimensions"]
        or call.settings.get("dtype", "float32") != "float32"
    )
    if advises_size(result):
        advice = (
            "This command writes the best setting of the advised size as a job. For another "
            "size, change its last number:"
        )
        return {"advice": advice, "command": f"{call.tune()} --bytes {result['smallest']['bytes']}"}
    if {"better", "worse"} <= verdicts:
        advice = (
            "Use the processed vectors only if the gains matter more to you than the losses. "
            "This command looks for a better setting:"
        )
    elif "worse" in verdicts:
        advice = (
            "Keep the original vectors, as this setting makes them worse. "
            "This command checks whether any other setting helps:"
        )
    elif "better" in verdicts or is_free_saving:
        why = ", as they are smaller at no clear loss" if is_free_saving else ""
        advice = f"Use the processed vectors{why}. "
        if searches:
            advice += "Every query must go through the same transform, with abtt apply. "
        command = call.run(saves_transform=searches and "transform" not in call.settings)
        return {"advice": f"{advice}This command writes them to a new file:", "command": command}
    elif "no clear change" in verdicts:
        advice = (
            "Keep the original vectors, as nothing here shows a gain. "
            "This command checks whether any other setting brings one:"
        )
    elif call.queries:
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

"""What `check` and `report` say of the rows that do not belong."""

from typing import Any

from abtt.errors import quoted

# What such rows are, and what to do. The gravest come first.
ADVICE = {
    "other-model": ("from another model", "Embed them again with the table's own model."),
    "not-finite": ("with NaN or infinity", "Embed them again, or remove them."),
    "null": ("without a vector", "Embed them, or keep them out of the index."),
    "zero": ("of only zeros", "No search finds them. Embed them again, unless they are padding."),
    "same-vector": (
        "with a vector that many others have",
        "See whether their texts were empty or a placeholder.",
    ),
    "odd-length": ("far longer or shorter than the rest", "See whether they were scaled alike."),
}
FAULTS = ("other-model", "not-finite")
REACH = {
    "full": "Every row was checked for the model's signature. Closely related models may share it.",
    "partial": "Too few rows to tell most models apart. Check more rows, or give --transform.",
    "none": "The model could not be checked: no signature shows in these rows.",
}


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def headline(findings: list[dict[str, Any]]) -> str:
    count = sum(finding["rows"] for finding in findings)
    return f"{_rows(count)} {'needs' if count == 1 else 'need'} a look"


def sentences(finding: dict[str, Any]) -> tuple[str, str, str]:
    """How many, which, and what to do."""
    what, advice = ADVICE[finding["kind"]]
    examples = (
        f"{quoted(each['key'])} (row {each['row']})" if each["key"] else f"row {each['row']}"
        for each in finding["examples"][:3]
    )
    return f"{_rows(finding['rows'])} {what}", f"Such as {', '.join(examples)}.", advice

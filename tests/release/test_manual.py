"""The manual's pages lead to each other, and name all that is public."""

import re
from pathlib import Path

import abtt

ROOT = Path(__file__).parents[2]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_leads_to_a_file_and_a_heading():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\(([^):\s]+)\)", prose(page))
    ]
    assert len(links) > len(pages)
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_every_public_name_is_in_the_manual():
    manual = (ROOT / "docs/python.md").read_text(encoding="utf-8")
    members = [name for owner in (abtt.Embeddings, abtt.Transform) for name in vars(owner)]
    names = [name for name in (*abtt.__all__, *members) if not name.startswith("_")]
    assert [name for name in names if name not in manual] == []


def test_exit_codes_of_the_errors():
    errors = (abtt.UsageError, abtt.InputError, abtt.DestinationExistsError, abtt.TemporaryError)
    assert [error.exit_code for error in errors] == [2, 65, 73, 75]
    assert all(issubclass(error, abtt.AbttError) for error in errors)
    assert all(issubclass(error, ValueError) for error in errors[:2])

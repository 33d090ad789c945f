"""Labelled texts and running text, published or the user's own."""

import csv
import re
import tarfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from abtt.errors import InputError, UsageError
from abtt.evaluation.data.downloads import fetch
from abtt.evaluation.data.items import numbered_lines, without_header
from abtt.formats.side.rows import bad_line, splitter_for
from abtt.storage.location import Location

Example = tuple[str, str]  # label, text
END_OF_SENTENCE = "<eos>"
_TOKEN = re.compile(r"\w+(?=n't)|n't|'(?:s|re|ve|ll|d|m)\b|\w+|[^\w\s]")
_IMDB_MEMBER = re.compile(r"aclImdb/(train|test)/(pos|neg)/.*\.txt")
_LABEL_COLUMNS = ("label", "class", "category", "sentiment", "target")


@dataclass(frozen=True)
class Labelled:
    name: str
    train: list[Example]
    test: list[Example] | None = None  # None: cross-validate
    validation: list[Example] | None = None  # None: set a tenth of `train` aside


def tokenise(text: str) -> list[str]:
    return _TOKEN.findall(text.replace("<br />", " ").replace("-lrb-", "(").replace("-rrb-", ")"))


def _lines(name: str, encoding: str = "utf-8") -> list[str]:
    return [line for _, line in numbered_lines(fetch(f"classification/{name}"), encoding)]


def _by_file(name: str, *files: str) -> Labelled:
    return Labelled(name, [(f, line) for f in files for line in _lines(f"{name}/{f}", "latin-1")])


def _label_first(name: str, encoding: str = "utf-8") -> list[Example]:
    pairs = (line.split(" ", 1) for line in _lines(name, encoding))
    return [(label.partition(":")[0], text) for label, text in pairs]


def _imdb() -> Labelled:
    # The second is the makers' layout without the unlabelled reviews.
    path = fetch(
        "classification/imdb/aclImdb_v1.tar.gz", "classification/imdb/aclImdb-labeled.tar.gz"
    )
    found: dict[str, list[tuple[str, Example]]] = {"train": [], "test": []}
    try:
        with tarfile.open(path, "r|gz") as archive:
            for entry in archive:
                if (match := _IMDB_MEMBER.search(entry.name)) and (
                    file := archive.extractfile(entry)
                ):
                    found[match[1]].append((entry.name, (match[2], file.read().decode())))
    except (tarfile.TarError, EOFError, zlib.error):
        raise InputError(f"{path} is damaged", "Delete it, or download it again.") from None
    train, test = ([example for _, example in sorted(found[part])] for part in ("train", "test"))
    return Labelled("imdb", train, test)


PUBLISHED: dict[str, Callable[[], Labelled]] = {
    "mr": lambda: _by_file("mr", "rt-polarity.pos", "rt-polarity.neg"),
    "subj": lambda: _by_file("subj", "subj.subjective", "subj.objective"),
    "trec": lambda: Labelled(
        "trec", *(_label_first(f"trec/TREC.{p}", "latin-1") for p in ("train", "test"))
    ),
    "sst5": lambda: Labelled(
        "sst5", *(_label_first(f"sst5/stsa.fine.{p}") for p in ("train", "test", "dev"))
    ),
    "imdb": _imdb,
}


def _own(path: str) -> Labelled:
    """`label TAB text` lines, or CSV or TSV whose header names a label and a text column."""
    file, lines = Location.parse(path), list(numbered_lines(path))
    first = lines[0][1] if lines else ""
    splitter = splitter_for([first], lambda fields: len(fields) > 1, "\t,;")
    names = [name.strip('"').lower() for name in splitter.fields(first)]
    labels = [name for name in _LABEL_COLUMNS if name in names]
    wanted = "a label, a tab and a text; or use CSV with the columns label and text"
    if has_header := "text" in names and labels:
        reader = csv.reader(
            (f"{line}\n" for _, line in lines[1:]), delimiter=splitter.separator, strict=True
        )
        try:
            rows = [(lines[reader.line_num][0], fields) for fields in reader]
        except csv.Error as error:
            raise bad_line(file, lines[reader.line_num][0], [str(error)], wanted) from None
        label, text, width = names.index(labels[0]), names.index("text"), len(names)
    else:
        rows, label, text, width = [(n, line.split("\t", 1)) for n, line in lines], 0, 1, 2
    for number, fields in rows:
        if len(fields) != width or not fields[label].strip():
            raise bad_line(file, number, fields, wanted)
    examples = [(fields[label].strip(), fields[text]) for _, fields in rows]
    if not has_header:
        examples = without_header(path, examples, 0, "label and text")
    classes = len({name for name, _ in examples})
    if len(examples) < 30 or not 2 <= classes <= len(examples) // 3:
        raise InputError(
            f"{file} has {len(examples):,} texts in {classes:,} classes",
            "It needs 30 texts or more, and 2 or more classes that repeat. The label comes first.",
        )
    return Labelled(file.name, examples)


def labelled(dataset: str | None, file: str | None) -> Labelled:
    if file and dataset:
        raise UsageError("--dataset and --file both name the texts", "Give one of them.")
    return _own(file) if file else PUBLISHED[dataset or "trec"]()


def running_text(folder: str | None) -> dict[str, list[str]]:
    """The tokens of train, valid and test: Penn Treebank's, or those of a folder."""

    def tokens(part: str) -> list[str]:
        path = Path(folder, f"{part}.txt") if folder else fetch(f"lm/ptb.{part}.txt")
        return [
            word for _, line in numbered_lines(path) for word in (*line.split(), END_OF_SENTENCE)
        ]

    return {part: tokens(part) for part in ("train", "valid", "test")}

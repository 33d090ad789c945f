"""All the settings of a call, as the entry points hold them. `records` declares each one.

The command line is built from this package, so it imports nothing heavy.
"""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from abtt.errors import UsageError, quoted
from abtt.maths.methods import check_method
from abtt.options.declaring import Option
from abtt.options.records import (
    CommitOptions,
    FittingOptions,
    GateOptions,
    ReadingOptions,
    ResourceOptions,
    ScoringOptions,
    WritingOptions,
)


def ranks_would_change() -> UsageError:
    return UsageError(
        "--incremental cannot go with lengths by rank: a new part changes the others' ranks",
        "Fit the lengths with --counts FILE, or leave out --incremental.",
    )


def refuse_unknown(keys: Iterable[str], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            spelled = next((n for n in OPTIONS if flag_of(n).lstrip("-") == key), key)
            [nearest] = difflib.get_close_matches(spelled.lower(), list(known), 1, cutoff=0)
            raise UsageError(f"{place} has no setting {quoted(key)}", f"Did you mean '{nearest}'?")


@dataclass(frozen=True)
class Options:
    reading: ReadingOptions = field(default_factory=ReadingOptions)
    fitting: FittingOptions = field(default_factory=FittingOptions)
    writing: WritingOptions = field(default_factory=WritingOptions)
    committing: CommitOptions = field(default_factory=CommitOptions)
    gates: GateOptions = field(default_factory=GateOptions)
    scoring: ScoringOptions = field(default_factory=ScoringOptions)
    resources: ResourceOptions = field(default_factory=ResourceOptions)

    @classmethod
    def of(cls, given: Mapping[str, Any], allowed: Collection[str], place: str) -> "Options":
        """Checked options. A value of None means the default."""
        refuse_unknown(given, allowed, place)
        values = {
            k: OPTIONS[k].checked(k, value) for k, value in given.items() if value is not None
        }
        if "method" in values:
            check_method(values["method"], values)
        options = cls().but(**values)
        options._refuse_conflicts()
        return options

    def _refuse_conflicts(self) -> None:
        fitting, is_incremental = self.fitting, self.committing.incremental
        if self.committing.refit and (fitting.transform or not is_incremental):
            raise UsageError(
                "--refit goes with --incremental, and with no --transform", "Leave it out."
            )
        if fitting.weights == "rank" and fitting.counts and not fitting.lengths:
            raise UsageError("--weights and --counts both weight the rows", "Give one of them.")
        if fitting.weights == "counts" and not fitting.counts:
            raise UsageError("--weights counts has no counts to go by", "Give --counts FILE.")
        if self.writing.output_column == "":
            raise UsageError("--output-column is empty", "Give the new column a name.")
        if is_incremental and fitting.lengths and not fitting.counts:
            raise ranks_would_change()
        if is_incremental and (self.reading.limit or self.reading.vocab):
            raise UsageError(
                "--incremental takes whole parts, and --limit and --vocab go by row number",
                "Leave out one or the other.",
            )
        has_method = any(value is not False for value in self.changed(METHOD).values())
        if fitting.transform and has_method:
            raise UsageError(
                "--transform is already fitted, so the method options have no use",
                "Leave out one or the other.",
            )

    def __getitem__(self, name: str) -> Any:
        return getattr(getattr(self, _RECORD_OF[name]), name)

    def but(self, **values: Any) -> "Options":
        """With these settings, whichever records they are in."""
        options = self
        for name, value in values.items():
            record = replace(getattr(options, _RECORD_OF[name]), **{name: value})
            options = replace(options, **{_RECORD_OF[name]: record})
        return options

    @property
    def side_files(self) -> list[str]:
        """The paths of the side inputs. A transform may be in memory instead."""
        return [self[name] for name in SIDE_INPUTS if isinstance(self[name], str)]

    def changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named settings that are not at their default, safe to show."""
        from abtt.storage.location import Location

        def shown(path: Any) -> str:
            return str(Location.parse(path)) if isinstance(path, str) else "TRANSFORM"

        return {
            name: shown(self[name]) if name in PATHS else self[name]
            for name in names
            if self[name] != _DEFAULTS[name]
        }


_DEFAULTS = Options()
_FIELDS = [(name, each) for name, record in vars(_DEFAULTS).items() for each in fields(record)]
_RECORD_OF = {each.name: record for record, each in _FIELDS}
OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for _, each in _FIELDS}


def spellings(name: str) -> list[str]:
    dashed = name.replace("_", "-")
    usual = f"--{dashed}/--no-{dashed}" if OPTIONS[name].kind is bool else f"--{dashed}"
    return (OPTIONS[name].flag or usual).split()


def flag_of(name: str) -> str:
    return spellings(name)[0].partition("/")[0]


def _names(*groups: str) -> tuple[str, ...]:
    return tuple(name for name, option in OPTIONS.items() if option.group in groups)


READING = _names("reading")
METHOD = _names("method")
WRITING = _names("writing")
COMMITTING = _names("committing")
RESOURCES = _names("resources")
GATES = _names("gates")
SCORING = _names("scoring")
JOB = (*READING, *WRITING, *COMMITTING, "incremental", *GATES, *RESOURCES)
# The options of each command that writes a result.
JOBS = {
    "run": (*METHOD, "transform", "save_transform", "refit", *JOB),
    "convert": tuple(name for name in JOB if name not in ("max_drift", "model_check")),
    "fit": (
        *METHOD,
        "dtype",
        *READING,
        "overwrite",
        "dry_run",
        "keep_versions",
        *GATES,
        *RESOURCES,
    ),
    "apply": JOB,
}
PATHS = tuple(name for name, option in OPTIONS.items() if option.is_path)
# These are part of the job key. For a path, the key has the file's fingerprint.
RESULT_SETTINGS = (*READING, *METHOD, "transform", "refit", *WRITING, "chunk_rows")
SIDE_INPUTS = tuple(name for name in RESULT_SETTINGS if name in PATHS)

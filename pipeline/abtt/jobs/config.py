"""Job files: the settings of a job as TOML."""

import json
import os
import posixpath
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from abtt.engine.scheduler import is_scheduler_file
from abtt.errors import UsageError, printable, redacted_url
from abtt.options import JOBS, PATHS, SCORING, Options, refuse_unknown
from abtt.storage.address import stalling_after
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location

KEYS = ("source", "dest", *JOBS["run"])
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
_MAX_BYTES = 1 << 20
_BACKSLASHES = "Write a path with forward slashes, or in single quotes, as in 'C:\\data'."


def _expanded(text: str, key: str, file: Location) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[2] or match[3]
        # An empty value would quietly turn $DATA/out.zarr into /out.zarr.
        if name and not os.environ.get(name):
            is_shown = match[3] or match[0] in redacted_url(text)  # or it may be of a password
            variable = f"the environment variable {name}" if is_shown else "a $variable"
            raise UsageError(
                f"{key} in {file} uses {variable}, which is not set",
                "Set it, or write $$ for a plain dollar sign.",
            )
        return match[1] or os.environ[name]

    return _VARIABLE.sub(value, text)


def _resolved(key: str, value: Any, file: Location) -> Any:
    if key not in ("source", "dest", "scheduler", *PATHS):
        return value
    if not isinstance(value, str) or not value:
        raise UsageError(f"{key} in {file} is not a path or an address", "Write it in quotes.")
    if os.sep == "\\" and re.search("[\0-\x1f]", value):  # "C:\new" holds a line break
        raise UsageError(f"{key} in {file} is read as {printable(value)}", _BACKSLASHES)
    text = os.path.expanduser(_expanded(value, key, file))
    if "://" in text or (key == "scheduler" and not is_scheduler_file(text)):
        return text
    Location.parse(text)  # refuses what would pass for a name once it is joined
    # Not made absolute, which would drop the final slash that asks for a data set.
    return (os.path if file.parent.is_local else posixpath).join(file.parent.url, text)


def read_job(
    path: str | os.PathLike[str], overrides: Mapping[str, Any], command: str = "run"
) -> dict[str, Any]:
    """The file's settings, with those of `overrides` in their place."""
    file = Location.parse(path)
    with expected_failures(file), file.open() as stream:
        data = stream.read(_MAX_BYTES + 1)
    try:
        if len(data) > _MAX_BYTES:
            raise ValueError("it is over 1 MiB")
        if re.search(rb"(?:\.[ \t]*+[\w-]++[ \t]*+){100}", data):  # tomllib takes minutes
            raise ValueError("a name in it has over 100 dots")
        content = tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        remedy = _BACKSLASHES if re.search(rb'"[^"\n]*\\', data) else ""
        if isinstance(error, UnicodeError):  # as Windows PowerShell's > writes it
            remedy = "Save it as UTF-8."
        raise UsageError(f"{file} is not valid TOML: {printable(str(error))}", remedy) from None
    for key, value in content.items():
        if isinstance(value, dict):
            raise UsageError(
                f"{file} has the section [{printable(key)}]", "Write every key at the top level."
            )
    # How a job was chosen may stand in its file, and changes nothing that it writes.
    own = ["source", "dest", *JOBS[command], *SCORING, *["transform"] * (command == "apply")]
    if idle := [key for key in content if key in KEYS and key not in own]:
        raise UsageError(f"{idle[0]} in {file} has no use with abtt {command}", "Remove it.")
    refuse_unknown(content, own, str(file))
    replaced = set(overrides)
    for rivals in ({"scheduler", "workers"}, {"weights", "counts"}):
        replaced |= rivals if rivals & replaced else set()
    kept = {
        key: [_resolved(key, each, file) for each in value]
        if (command, key) == ("fit", "source") and isinstance(value, list)
        else _resolved(key, value, file)
        for key, value in content.items()
        if key not in replaced
    }
    settings = kept | dict(overrides)
    try:
        Options.of({k: v for k, v in settings.items() if k not in KEYS[:2]}, settings, str(file))
    except UsageError as error:
        raise UsageError(f"{file}: {error.cause}", error.remedy) from None
    return settings


def run_job(
    command: str, config: str | os.PathLike[str] | None, given: Mapping[str, Any], place: str
) -> dict[str, Any]:
    """The run record of a job with the given settings, and those of its file if it has one."""
    from abtt.jobs.run import Job

    known = [*["transform"] * (command == "apply"), *JOBS[command]]
    settings = {key: value for key, value in given.items() if value is not None}
    if config is not None:
        refuse_unknown(given, ["source", "dest", *known], place)
        settings = read_job(config, settings, command)
        known += SCORING
    for key in [*["transform"] * (command == "apply"), "source", "dest"]:
        if key not in settings:
            raise UsageError(
                f"no {key} was given",
                f"Give it as abtt {command} --help shows, or set it in a --config file.",
            )
    source, dest = settings.pop("source"), settings.pop("dest")
    sources = source if command == "fit" and not isinstance(source, str) else [source]
    options = Options.of(settings, known, place)
    with stalling_after(options.resources.stall_timeout):
        return Job(command, sources, dest, options).run()


def job_text(settings: Mapping[str, Any]) -> str:
    """A job file that `read_job` reads back as these settings."""

    def literal(key: str, value: Any) -> str:
        is_path = key in ("source", "dest", *PATHS)
        text = json.dumps(value.replace("$", "$$") if is_path else value, ensure_ascii=False)
        return text.replace("\x7f", "\\u007f")

    return "".join(f"{key} = {literal(key, value)}\n" for key, value in settings.items())

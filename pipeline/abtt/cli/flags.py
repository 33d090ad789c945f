"""Turns options into flags, each with its heading in the help."""

from collections.abc import Callable
from typing import Any

import click

from abtt.options import METHOD, OPTIONS, READING, RESOURCES, spellings

Decorator = Callable[[Any], Any]
_HEADINGS = {
    "transform": "Method",
    "committing": "Writing",
    "updating": "Writing",
    "scratch": "Resources",
}


class Grouped(click.Option):
    """An option that `--help` lists under a heading."""

    def __init__(self, *args: Any, heading: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.heading = heading


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _flag(name: str) -> Decorator:
    option = OPTIONS[name]
    return click.option(
        *spellings(name),
        name,
        cls=Grouped,
        heading=_HEADINGS.get(option.group, option.group.capitalize()),
        help=option.help,
        metavar=option.metavar or None,
        type=option.kind,
        is_flag=option.kind is bool,
        default=None,
    )


def of(*names: str) -> Decorator:
    """The flags of these options. One that is not given arrives as None."""
    return together(*map(_flag, names))


def own(usage: str, help: str, name: str | None = None, **more: Any) -> Decorator:
    """A flag that is none of the options, written as the help shows it: --top N, --mode [a|b]."""
    flag, value = usage.split()
    if value.startswith("["):
        more["type"] = click.Choice(value.strip("[]").split("|"))
    return click.option(flag, *filter(None, [name]), metavar=value, help=help, **more)


OUTPUT = [
    Grouped(names.split(), heading="Output", is_flag=True, help=text)
    for names, text in (
        ("--json as_json", "Print one JSON object, and nothing else, on standard output."),
        ("-q --quiet", "Print no progress or summary; warnings and errors remain."),
        ("--log-json", "Write progress, warnings and errors as JSON lines."),
    )
]
config = own("--config JOB.toml", "Read settings from a job file; flags override it.")
opening = of(*READING, *RESOURCES, "scratch")
method = of(*METHOD, "transform")
analysis = together(config, method, of("dtype"), opening)

"""What the functions return: the JSON of their commands, shown as the commands print it."""

from collections.abc import Callable, Iterator
from functools import cache, wraps
from html import escape
from itertools import groupby
from typing import Any

from abtt.errors import printable


class Result(dict[str, Any]):
    _command: str

    def _lines(self) -> list[str]:
        from abtt.cli.console import DESCRIPTIONS
        from abtt.cli.main import abtt

        try:
            return list(DESCRIPTIONS[abtt.commands[self._command]](self))
        except (KeyError, TypeError):  # its owner has changed it
            return [super().__repr__()]

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _repr_html_(self) -> str:
        if self._command == "report":
            from abtt.evaluation.report.page import page_of

            page = escape(page_of(self).decode())
            return f'<iframe sandbox srcdoc="{page}" width="100%" height="700"></iframe>'
        # These classes keep Jupyter from reading the text between two dollar signs as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(_html(self._lines()))}</div>'


def _html(lines: list[str]) -> Iterator[str]:
    for is_table, group in groupby(lines, lambda line: hasattr(line, "cells")):
        if not is_table:
            yield from (f"<div>{escape(printable(line)) or '<br>'}</div>" for line in group)
            continue
        rows = filter(None, (getattr(line, "cells", ()) for line in group))
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows)
        yield f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


@cache
def giving_result(command: str, function: Callable[..., Any]) -> Callable[..., Result]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Result:
        result = Result(function(*arguments, **keywords))
        result._command = command
        return result

    call.__module__, call.__name__, call.__qualname__ = "abtt", command, command  # for pickle
    return call

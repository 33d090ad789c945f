"""Text that a spreadsheet would run on opening a CSV file."""

import pyarrow as pa
import pyarrow.compute as pc

from abtt.errors import InputError, quoted

_NAME = r"[A-Za-z_][\w.]*"
_CELL = rf"({_NAME}!)?\$?[A-Za-z]{{1,3}}\$?\d+"
_VALUE = rf'([\d.]+%?|"[^"]*"|{_CELL})'
_OPERATOR = r"\)*\s*[-+*/^&=<>:]+[\s(]*"
_LEADING = rf"[-+@=(]*(({_VALUE}|{_NAME}){_OPERATOR})"
_REACHES_OUT = r"(?i:hyperlink|webservice|import\w+|image|dde|call|exec)"
_FORMULAS = (
    rf"[-+@=(]*({_VALUE}{_OPERATOR})*{_NAME}\(",  # a function: =SUM(1), -2+sum(1)
    rf"\s*{_LEADING}*[(]*([A-Z][A-Z\d.]+|{_REACHES_OUT})\(.*\)\s*$",  # but not "- item(s)"
    rf"\s*{_LEADING}*[-+@=(]*((?i:cmd|powershell|msexcel)\||{_NAME}\|.*!\S)",  # a program
)
# Only after an equals sign, since +44-20-7946 is a telephone number.
_AFTER_EQUALS = (
    rf"({_VALUE}{_OPERATOR})+{_VALUE}",
    rf'({_CELL}|"[^"]*")[\s)]*$',
    rf"{_NAME}\s*\(.*\)\s*$",
    r"['\[].*!",  # a cell of another file
)
_PATTERN = rf"(?s)^\s*([-+@=]({'|'.join(_FORMULAS)})|=[-+\s(]*({'|'.join(_AFTER_EQUALS)}))"


def without_formulas(text: pa.Array, name: str, escapes: bool) -> pa.Array:
    """The cells of the column `name`. A spreadsheet takes an apostrophe to mean plain text."""
    runs = pc.match_substring_regex(text, _PATTERN)
    if not pc.any(runs).as_py():
        return text
    if escapes:
        return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    raise InputError(
        f"the column {quoted(name)} has text that a spreadsheet would run as a formula: "
        f"{quoted(text.filter(runs)[0].as_py())}",
        "Pass --formulas escape if the file is for a spreadsheet, or --formulas keep if it is for "
        "a program, such as PostgreSQL's COPY.",
    )

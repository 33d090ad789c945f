"""Cells that hold a vector in a form that is not read, told from a few of them."""

import re

_ITEM = rb"""['"]?[\w#]++['"]?+ ?+: ?+-?\d[\d.eE+-]*+"""
# As pgvector, Spark, a dictionary of weights and svmlight write them.
SPARSE = re.compile(
    rb"\{[^{}]*+\}/\d++\Z|(SparseVector)?\(\d++, ?[\[{]"
    rb"|\{%s(, ?%s)++\}\Z|(\d++:-?\d*+\.\d++( |\Z)){2}" % (_ITEM, _ITEM)
)
_RAW_BYTES = rb"[^\0-\x08\x0e-\x1a]*+[\0-\x08\x0e-\x1a]"
_PRINTED_BYTES = rb"""(b['"][^\\]{,8})?\\++x[0-9a-fA-F]{2}"""  # by Python or PostgreSQL
_MIXED_CASE = rb"(?![0-9a-fA-F-]++\Z)(?=(?:[^A-Z]*+[A-Z]){2})"  # as no digest or UUID is
_FORMS = {
    "sparse vectors": SPARSE,
    "strings of bits": re.compile(rb"(0?[bB]'?)?[01]{8,}+'?\Z"),
    "numbers in text": re.compile(rb"(?:[\[({\s,;|]*+[-+]?\d*+\.\d[\deE+-]*+){3}"),
    "bytes": re.compile(_RAW_BYTES + b"|" + _PRINTED_BYTES),
    "hexadecimal": re.compile(rb"(0x)?[0-9a-fA-F]{65,}+\Z"),  # longer than a digest
    "base64": re.compile(_MIXED_CASE + rb"(?:[\w+/-]{4}){4,}+([\w+/=-]{4})?\Z"),
}
_ENCODED = ("strings of bits", "hexadecimal", "base64")  # whose cells all have one length
_LONGEST_ID = 64


def form_of(cells: list[bytes]) -> str | None:
    """What most of these cells are, if that could be vectors."""
    cells = [cell for cell in cells if cell]
    for form, pattern in _FORMS.items():
        fits = 2 * sum(pattern.match(cell) is not None for cell in cells) > len(cells)
        if fits and (form not in _ENCODED or len(set(map(len, cells))) == 1):
            return form
    return None


def could_be_words(cells: list[bytes]) -> bool:
    """Short bytes may be ids."""
    form = form_of(cells)
    return form is None or (form in ("bytes", "base64") and max(map(len, cells)) <= _LONGEST_ID)

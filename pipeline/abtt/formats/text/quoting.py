"""Quotes that R and pandas put around words, told from quotes that are part of a token."""

import re
from dataclasses import replace
from itertools import islice
from typing import Literal

import numpy as np

from abtt.errors import InputError, quoted
from abtt.table import word_arrays
from abtt.table.reading import ParsedBlock

Quoting = Literal["none", "needed", "all", "data"]  # none: the first rows show nothing

NAMED_FORMATS = "--from glove or --from word2vec-text"
_IN_QUOTES = re.compile(rb'"((?:\\"|""|[^"])*)"')  # R escapes a quote, and pandas doubles it
_NUMBERED_ROW = re.compile(rb'("\d+" ".*"|\d+ .+)')
_LINE_WITH_QUOTE = re.compile(rb'^[^\n"]*+"[^\n]*+(?=\n)', re.MULTILINE)
_LINES_LOOKED_AT = 1000


def is_quoted(token: bytes) -> bool:
    return re.fullmatch(rb'"(?:""|[^"])*+"', token) is not None


def unquoted(token: bytes) -> bytes:
    return token[1:-1].replace(b'""', b'"') if is_quoted(token) else token


def _needed_quotes(token: bytes) -> bool:
    return is_quoted(token) and any(special in token[1:-1] for special in b' "')


def quoting_of(
    source: object, head: bytes, sample: list[bytes], dim: int, has_labels: bool
) -> Quoting:
    """`head` starts at the first row. One token that no such writer leaves rules it out."""
    tokens = [line.rsplit(None, dim)[0] for line in sample]
    is_table = has_labels or all(token.startswith(b'"') for token in tokens)
    if is_table and all(map(_NUMBERED_ROW.fullmatch, tokens)):
        raise InputError(
            f"the rows of {source} have a row number before the word, as in {quoted(tokens[0])}",
            "Save it with row.names = FALSE in R or index=False in pandas, or as CSV.",
        )
    if len(tokens) + has_labels > 1 and all(map(_IN_QUOTES.fullmatch, tokens)):
        return "all"
    lines = islice(_LINE_WITH_QUOTE.finditer(head), _LINES_LOOKED_AT) if b'"' in head else ()
    odd = [line[0].rsplit(None, dim)[0] for line in lines]
    is_evident = has_labels or any(b" " in token for token in odd)
    if not all(map(_needed_quotes, odd)):
        return "data"
    return "needed" if is_evident else "none"


def without_quotes(parsed: ParsedBlock, quoting: Quoting) -> ParsedBlock:
    """A token that does not fit what the first rows showed is never passed in silence."""
    block = parsed.block
    _, data = word_arrays.offsets_and_data(block.words)
    rows = word_arrays.rows_of_bytes(block.words, data == ord('"'))
    if quoting == "all":
        rows = np.arange(len(block))
    if quoting == "data" or not len(rows):
        return parsed
    words, faults = block.words.to_pylist(), {}
    for row in rows.tolist():
        word = words[row]
        if quoting == "all":
            if inner := _IN_QUOTES.fullmatch(word):
                words[row] = re.sub(rb'[\\"]"', b'"', inner[1])
            else:
                faults[row] = (
                    f"{quoted(word)} is not in quotes, as the first words are "
                    "(naming the format with --from keeps all quotes)"
                )
        elif quoting == "needed" and _needed_quotes(word):
            words[row] = unquoted(word)
        elif quoting == "needed" or (_needed_quotes(word) and b" " in word):
            faults[row] = (
                f"it is unclear whether the quotes in {quoted(word)} are part of it (if pandas "
                f"wrote them, save the table as CSV; {NAMED_FORMATS} keeps all quotes)"
            )
    block = block.with_words(word_arrays.from_list(words))
    return replace(parsed, block=block).without(faults)

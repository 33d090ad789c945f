"""Whether a table with named columns holds words or documents."""

import re

from abtt.formats.tabular.columns import WORD_NAMES, Candidates, Columns
from abtt.table.keys import are_words

_ID = re.compile(r"(.*[\W_])?(u?u?id|pk|sku|url|uri|path|doi)s?|.*(?-i:[a-z]I[dD])|docid", re.I)


def holds_words(table: Candidates, columns: Columns, word_column: str | None) -> bool:
    """By the column that is named for words, or else by a text column that is the only key."""
    others = sorted(set(range(len(table.names))) - set(columns.vector))
    texts = table.of_kind(others, "text")
    if word_column is not None:
        others = texts = [table.names.index(word_column)]
    # Beside documents, numbers under `tokens` and `words` are their lengths.
    names = {i: table.names[i].strip().lower() for i in others}
    for i in (i for i, name in names.items() if name in WORD_NAMES):
        if table.kinds[i] == "text":
            return are_words(table.cells(i))
        if names[i] == "token" and not table.of_kind(others, "text"):
            return True  # by their numbers
    has_ids = any(_ID.fullmatch(table.names[i].strip()) for i in others)
    return len(texts) == 1 and not has_ids and are_words(table.cells(texts[0]))

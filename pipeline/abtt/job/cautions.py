"""Warnings for a job that will do as it was told, but perhaps not as was meant."""

import re
from contextlib import suppress

import numpy as np

from abtt.errors import AbttError
from abtt.formats.tabular.columns import WORD_NAMES
from abtt.maths.moments import Moments
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.sources.source import Source

_WIDTHS_OF_WORDS = (25, 50, 100, 200, 300)  # those of word2vec, GloVe and fastText
_WORD = re.compile(rb"[^\d\s]{1,30}")
_SHARE_OF_WORDS = 0.2


def holds_documents(source: Source) -> bool:
    """Documents have numbers, ids or whole texts for keys. In a sorted table, so may one end."""
    reading, stored = source.reading, source.table.stored
    if not stored or (reading and reading.model):
        return False
    if reading and reading.columns and not source.has_words:  # its keys were not read
        # Beside documents, `tokens` and `words` are their lengths.
        names = (str(name).strip().lower() for name in reading.columns.others)
        return not any(name in WORD_NAMES and not name.endswith("s") for name in names)
    blocks = dict.fromkeys([0, len(stored) // 2, len(stored) - 1])
    keys = (stored[index].words().to_pylist() for index in blocks)
    return all(
        sum(map(bool, map(_WORD.fullmatch, own))) <= _SHARE_OF_WORDS * len(own) for own in keys
    )


def warn_of_documents(source: Source, moments: Moments, options: Options, monitor: Monitor) -> None:
    """Only of rows such as sentence models give: of length 1, or wide."""
    if options.names_method or source.dim in _WIDTHS_OF_WORDS:
        return
    mean_square = np.trace(moments.covariance) + moments.mean @ moments.mean
    are_unit = abs(mean_square - 1) < 0.05  # a few rows may be zero
    if (are_unit or source.dim > max(_WIDTHS_OF_WORDS)) and holds_documents(source):
        monitor.warn(
            "these rows look like document embeddings, whose searches the default method often "
            "makes worse; let abtt tune choose, or pass --method none to leave them as they are"
        )


def warn_of_processing_again(source: Source, monitor: Monitor) -> str | None:
    """Gives the method that the source has been through. A conversion is none."""
    record = None
    with suppress(AbttError, OSError):  # a receipt that cannot be read is no reason to stop
        record = source.record()
    method = ((record or {}).get("transform") or record or {}).get("method")
    added = (record or {}).get("settings", {}).get("output_column")
    columns = source.reading and source.reading.columns
    # --output-column leaves the original vectors beside the result.
    if method in (None, "none") or (added and columns and columns.vector != (added,)):
        return None
    monitor.warn(
        f"{source.name} is already a result of abtt, by the method {method}, and is processed a "
        "second time here; to see whether the first time helped, compare the two tables: "
        f"abtt evaluate ORIGINAL --after {source.name}"
    )
    return str(method)


def warn_of_idle_options(options: Options, monitor: Monitor) -> None:
    for name in () if options.value_type.is_float else options.changed(("normalize", "lengths")):
        monitor.warn(
            f"--{name} cannot change a bit of the result: {options.dtype} keeps no lengths"
        )

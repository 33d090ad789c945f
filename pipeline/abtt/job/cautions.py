"""Warnings for a job that will do as it was told, but perhaps not as was meant."""

import numpy as np

from abtt.formats.side.vocabulary import sidecar_of
from abtt.formats.tabular.columns import WORD_NAMES
from abtt.maths.moments import Moments
from abtt.options import Options
from abtt.passes.monitor import Monitor
from abtt.sources.source import Source

_WIDTHS_OF_WORDS = (25, 50, 100, 200, 300)  # those of word2vec, GloVe and fastText


def _looks_like_documents(source: Source, moments: Moments) -> bool:
    """Sentence models give wide rows, often of length 1. Any sign of words outweighs that."""
    reading = source.reading
    if not reading or source.dim in _WIDTHS_OF_WORDS or source.options.vocab:
        return False
    mean_square = np.trace(moments.covariance) + moments.mean @ moments.mean
    are_unit = bool(abs(mean_square - 1) < 0.05)  # a few rows may be zero
    if not (columns := reading.columns):
        is_bare = are_unit and reading.format in ("npy", "fvecs", "fbin")
        return is_bare and not (source.place and sidecar_of(source.place).exists())
    # Beside documents, `tokens` and `words` are their lengths.
    others = (name for name in columns.others if not name.lower().endswith("s"))
    if any(str(name).strip().lower() in WORD_NAMES for name in (columns.word, *others)):
        return False
    return are_unit or (len(columns.vector) == 1 and source.dim > max(_WIDTHS_OF_WORDS))


def warn_of_documents(source: Source, moments: Moments, options: Options, monitor: Monitor) -> None:
    if not options.names_method and _looks_like_documents(source, moments):
        monitor.warn(
            "these rows look like document embeddings, whose searches the default method often "
            "makes worse; let abtt tune choose, or pass --method none to leave them as they are"
        )


def warn_of_idle_options(options: Options, monitor: Monitor) -> None:
    for name in () if options.value_type.is_float else options.changed(("normalize", "lengths")):
        monitor.warn(
            f"--{name} cannot change a bit of the result: {options.dtype} keeps no lengths"
        )

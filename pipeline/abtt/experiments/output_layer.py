"""The rows of a model's softmax layer for its most frequent words."""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np

from abtt.api.functions import fit
from abtt.api.transform import Transform
from abtt.errors import InputError, UsageError
from abtt.evaluation.lexicon import Spelling
from abtt.formats.models.model import Model, is_model_folder
from abtt.formats.side.counts import read_counts
from abtt.formats.side.vocabulary import read_vocabulary
from abtt.options import METHOD, Options
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.table import word_arrays

_BIASES = re.compile(
    r"(predictions|lm_head|decoder|vocab_projector|output)\.bias$|final_logits_bias$"
)
_WEIGHTS = re.compile(r"(^|\.)(lm_head|(predictions|lm_head)\.decoder|vocab_projector)\.weight$")
_SPECIAL = re.compile(rb"\[\w+\]|<[^<>]+>")


@dataclass(frozen=True, eq=False)
class OutputLayer:
    tokens: list[bytes]  # most frequent first
    weights: np.ndarray
    bias: np.ndarray
    counts: np.ndarray | None


def _bias(model: Model, rows: int) -> np.ndarray:
    for name in filter(_BIASES.search, model.tensor_names()):
        tensors = model.holding(name)
        if np.prod(tensors.shapes()[name]) == rows:
            matrix = tensors.matrix(name)
            return matrix.read(0, matrix.rows).ravel()
    raise InputError(
        f"{model.location} has no output bias",
        "Use a model that has one, such as BERT, or a folder from abtt experiment lm --export.",
    )


def read_output_layer(source: str, counts: str | None, limit: int, options: Options) -> OutputLayer:
    """Whole words only. Without counts, the order of the rows stands for frequency.

    If a method is asked for, it is fitted on the rows that are kept, and applied to their weights.
    """
    location = Location.parse(source)
    with expected_failures(location, reading=True):
        if not (
            location.is_hub_model or (location.is_dir() and is_model_folder(location.children()))
        ):
            raise UsageError(
                f"{location} is not a model with an output layer",
                "Give hf://OWNER/MODEL or a model folder, as abtt experiment lm --export writes.",
            )
        model = Model(location)
        # A model that stores no output matrix ties it to its token table.
        matrix = model.table(
            options.reading.tensor or next(filter(_WEIGHTS.search, model.tensor_names()), None)
        )
        bias = _bias(model, matrix.rows)
        vocabulary = (
            read_vocabulary(Location.parse(options.reading.vocab))
            if options.reading.vocab
            else model.vocabulary()
        )
        every = list(islice(vocabulary.fitted_to(str(location), matrix.rows).tokens(), matrix.rows))
        spelling = Spelling.of(word_arrays.from_list(every))
        usable = spelling.is_whole_word(word_arrays.from_list(every))
        usable &= [not _SPECIAL.fullmatch(token) for token in every]
        frequency = -np.arange(len(every))
        if counts:
            plain = word_arrays.from_list([token.removeprefix(spelling.marker) for token in every])
            frequency = read_counts(Location.parse(counts)).of(plain)
            usable &= frequency > 0
        order = np.argsort(-frequency, kind="stable")
        rows = order[usable[order]][:limit]
        if len(rows) < 20:
            raise InputError(f"{location} has only {len(rows)} usable words", "Check --counts.")
        weights = np.vstack([matrix.read(int(row), 1) for row in rows])
    if not (np.isfinite(weights).all() and np.isfinite(bias[rows]).all()):
        raise InputError(f"the output layer of {location} holds NaN or infinity")
    if options.fitting.transform:
        weights = Transform.load(options.fitting.transform).apply(weights)
    elif method := options.changed(METHOD):
        method.setdefault("method", "abtt")
        weights = fit(weights, **method).apply(weights)
    return OutputLayer(
        [every[row] for row in rows], weights, bias[rows], frequency[rows] if counts else None
    )

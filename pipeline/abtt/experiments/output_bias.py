"""What a model's output bias knows of word frequency, and which embeddings know the bias."""

from typing import Any

import numpy as np

from abtt.errors import InputError, require
from abtt.evaluation.lexicon import fetch_rows
from abtt.evaluation.plotting import AFTER, picture_target, write_picture
from abtt.experiments import presets
from abtt.experiments.output_layer import OutputLayer, read_output_layer
from abtt.jobs.session import open_session
from abtt.options import Options
from abtt.storage.location import Location

WORDS = 20_000


def _regression(features: np.ndarray, bias: np.ndarray, seed: int) -> dict[str, float]:
    """Mean squared errors of least squares with an intercept, fitted on 90% of the words."""
    order = np.random.default_rng(seed).permutation(len(bias))
    test, train = np.split(order, [len(bias) // 10])
    design = np.column_stack([features, np.ones(len(bias))])
    errors = (design @ np.linalg.lstsq(design[train], bias[train])[0] - bias) ** 2
    return {"train": float(errors[train].mean()), "test": float(errors[test].mean())}


def _maximised(
    layer: OutputLayer, source: str | None, preset: str, seed: int
) -> dict[bytes, np.ndarray]:
    if source:
        with open_session(source, Options(), fits=False) as session:
            return fetch_rows(session.table, layer.tokens, session.runner)
    require("torch", "torch")
    from abtt.experiments.am import maximise

    settings = presets.MAXIMISATION[preset]
    top = slice(settings.words)
    vectors, _ = maximise(layer.weights[top], layer.bias[top], settings, seed)
    return dict(zip(layer.tokens[top], vectors, strict=True))


def output_bias(
    source: str,
    options: Options,
    preset: str,
    seed: int,
    frequencies: str,
    am: str | None = None,
    plot: str | None = None,
) -> dict[str, Any]:
    target = picture_target(plot, options.committing.overwrite) if plot else None
    layer = read_output_layer(source, frequencies, WORDS, options)
    assert layer.counts is not None
    log_counts = np.log(layer.counts)
    if not (np.ptp(log_counts) and np.ptp(layer.bias)):
        raise InputError("the counts or the biases are all the same, so they have no correlation")
    pearson = float(np.corrcoef(log_counts, layer.bias)[0, 1])

    found = _maximised(layer, am, preset, seed)
    rows = [row for row, token in enumerate(layer.tokens) if token in found]
    if len(rows) < 20:
        raise InputError(f"{am} shares only {len(rows)} words with the model", "Check --am.")
    output, maximised = layer.weights[rows], np.array([found[layer.tokens[row]] for row in rows])
    features = {"output": output, "am": maximised, "both": np.hstack([output, maximised])}

    def draw(axes: Any) -> None:
        axes.scatter(
            log_counts, layer.bias, s=3, color=AFTER, alpha=0.3, linewidths=0, rasterized=True
        )
        axes.set(xlabel="log count", ylabel="output bias", title=f"Pearson {pearson:.3f}")

    if target:
        write_picture(target, draw, options.committing.overwrite)
    return {
        "source": str(Location.parse(source)),
        "words": len(layer.tokens),
        "pearson": pearson,
        "regression_words": len(rows),
        "bias_variance": float(layer.bias[rows].var()),
        "regressions": {
            name: _regression(x, layer.bias[rows], seed) for name, x in features.items()
        },
        "plot": str(target) if target else None,
    }

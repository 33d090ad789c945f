"""Sentence models: generated ones that end in a layer norm, and the real ones' vectors."""

import numpy as np

REAL_MODELS = ("minilm-l6", "minilm-l12", "e5-small")


def embedded(model, rows, topic=0, unit=True, dim=128):
    own, text = np.random.default_rng(model), np.random.default_rng([model, topic, rows])
    gain, bias = own.uniform(0.5, 1.5, dim), 0.05 * own.standard_normal(dim)
    hidden = text.standard_normal((rows, dim)) + 0.5 * text.standard_normal(dim)
    hidden = (hidden - hidden.mean(axis=1, keepdims=True)) / hidden.std(axis=1, keepdims=True)
    vectors = gain * hidden + bias
    return (vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) if unit else 1)).astype("f4")


def real(data, model):
    """The rows of each topic."""
    with np.load(data / "models" / f"{model}.npz") as file:
        return {topic: file[topic].astype(np.float32) for topic in file}

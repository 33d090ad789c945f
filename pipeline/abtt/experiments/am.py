"""Activation-maximisation embeddings: for each word, the input that a softmax layer maps to it."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import nn

from abtt.api.embeddings import Embeddings
from abtt.api.functions import save
from abtt.engine.monitor import Monitor
from abtt.experiments import presets
from abtt.experiments.output_layer import read_output_layer
from abtt.experiments.training import seeded, tensor, train
from abtt.formats.sinks import table_sink
from abtt.options import Options
from abtt.publish.workspace import Workspace
from abtt.storage.location import Location


def maximise(
    rows: np.ndarray, biases: np.ndarray, preset: presets.Maximisation, seed: int
) -> tuple[np.ndarray, float]:
    """The vectors, and their mean cross-entropy. The softmax is over these rows alone."""
    weights, bias, size = tensor(rows), tensor(biases), len(rows)
    model = seeded(seed, lambda: nn.ParameterList([0.01 * torch.randn(rows.shape)]))
    table = model[0]
    entropies: list[float] = []

    def batches(rng: np.random.Generator) -> list[torch.Tensor]:
        entropies.clear()
        return list(map(tensor, np.array_split(rng.permutation(size), -(-size // preset.batch))))

    def loss(words: torch.Tensor) -> torch.Tensor:
        logits = nn.functional.linear(table[words], weights, bias)
        entropy = nn.functional.cross_entropy(logits, words)
        entropies.append(entropy.item())
        return entropy + preset.penalty / size * table.square().sum()

    with Monitor().stage("maximise", 100 * preset.epochs, "% epochs") as advance:
        history = train(
            model, preset, seed, batches, loss, lambda: float(np.mean(entropies)), advance
        )
    return table.detach().cpu().numpy(), history[-1]


def am(
    source: str,
    dest: str,
    options: Options,
    preset: str,
    seed: int,
    frequencies: str | None = None,
    top: int | None = None,
    epochs: int | None = None,
    baseline: str | None = None,
) -> dict[str, Any]:
    settings = presets.MAXIMISATION[preset].but(words=top, epochs=epochs)
    places = [Location.parse(path) for path in (dest, baseline) if path]
    for place in places:  # now, rather than after the training
        target = table_sink(place.url, Options()).destination
        target.refuse_harm_to([Location.parse(source)])
        target.refuse_unless_free(options.committing.overwrite, Workspace(place))
    layer = read_output_layer(source, frequencies, settings.words, options)
    vectors, entropy = maximise(layer.weights, layer.bias, settings, seed)
    for place, table in zip(places, (vectors, layer.weights), strict=False):
        save(Embeddings(layer.tokens, table), place.url, overwrite=options.committing.overwrite)
    return {
        "source": str(Location.parse(source)),
        "written": list(map(str, places)),
        "words": len(vectors),
        "dimensions": vectors.shape[1],
        "cross_entropy": entropy,
        "training": asdict(settings) | {"seed": seed},
    }

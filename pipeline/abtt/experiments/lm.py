"""A two-layer LSTM language model on frozen vectors (Derby, Miller & Devereux, 2020)."""

import json
import math
from collections import Counter
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from abtt.errors import InputError, UsageError
from abtt.evaluation.lexicon import look_up
from abtt.experiments import presets
from abtt.experiments.corpora import END_OF_SENTENCE, running_text
from abtt.experiments.training import Checkpoint, seeded, tensor, train
from abtt.formats.arrays import safetensors
from abtt.jobs.identity import key_of
from abtt.jobs.session import open_session
from abtt.options import Options
from abtt.storage.digest import digest
from abtt.storage.location import Location
from abtt.storage.small import refuse_existing, write_whole

# No table has vectors for these two, so theirs are trained.
_SPECIALS = (END_OF_SENTENCE, "<unk>")
_EXPORTED = ("vocab.json", "counts.txt", "model.safetensors")


class LanguageModel(nn.Module):
    """`mode` says where the frozen vectors are: input, output, or tied for both."""

    def __init__(
        self, vectors: np.ndarray, mode: str, preset: presets.LanguageModelling, bias: bool
    ) -> None:
        super().__init__()
        size, dim = len(vectors) + len(_SPECIALS), vectors.shape[1]
        self.mode = mode
        self.register_buffer("frozen", torch.tensor(vectors), persistent=False)
        self.specials = nn.Parameter(0.05 * torch.randn(len(_SPECIALS), dim))
        self.trained = None if mode == "tied" else nn.Parameter(0.05 * torch.randn(size, dim))
        self.bias = nn.Parameter(torch.zeros(size)) if bias else None
        self.lstm = nn.LSTM(dim, preset.hidden, 2, dropout=preset.dropout)
        self.dropout = nn.Dropout(preset.dropout)
        self.project = nn.Linear(preset.hidden, dim)
        if preset.init:
            for weight in self.parameters():
                nn.init.uniform_(weight, -preset.init, preset.init)

    def forward(self, words: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        table = self.trained if self.mode == "output" else torch.cat([self.specials, self.frozen])
        hidden, state = self.lstm(self.dropout(nn.functional.embedding(words, table)), state)
        outputs = self.project(self.dropout(hidden)).flatten(0, 1)
        if self.mode == "input":
            return nn.functional.linear(outputs, self.trained, self.bias), state
        # Apart, so that no gradient is computed for the frozen rows.
        return torch.cat([outputs @ self.specials.T, outputs @ self.frozen.T], dim=1), state


class _Text:
    """Contiguous text in parallel columns. The state carries on from one window to the next."""

    def __init__(
        self, model: LanguageModel, words: np.ndarray, preset: presets.LanguageModelling
    ) -> None:
        columns = max(1, min(preset.batch, len(words) // 2))
        self._words = tensor(words[: len(words) // columns * columns].reshape(columns, -1).T.copy())
        self._model, self._steps, self._state = model, preset.steps, None

    def starts(self, rng: object = None) -> range:
        """Of the windows, which are never shuffled."""
        return range(0, len(self._words) - 1, self._steps)

    def loss(self, start: int) -> torch.Tensor:
        """Summed over time and averaged over columns, which the published rate assumes."""
        window = self._words[start : start + self._steps + 1]
        logits, state = self._model(window[:-1], self._state if start else None)
        self._state = tuple(part.detach() for part in state)  # type: ignore[assignment]
        total = nn.functional.cross_entropy(logits, window[1:].flatten(), reduction="sum")
        return total / window.shape[1]

    def perplexity(self) -> float:
        with torch.no_grad():
            mean = sum(self.loss(start).item() for start in self.starts()) / (len(self._words) - 1)
        return math.exp(mean) if mean < 700 else math.inf


def _export(
    model: Any, words: list[str], counts: np.ndarray, folder: Location, overwrite: bool
) -> None:
    """A model folder. Its weights go last, since they are what makes it a source."""
    layer = {"lm_head.weight": model.trained, "lm_head.bias": model.bias}
    contents = (
        json.dumps(words).encode(),
        "".join(f"{word} {count}\n" for word, count in zip(words, counts, strict=True)).encode(),
        safetensors.to_bytes({name: value.detach().cpu().numpy() for name, value in layer.items()}),
    )
    if overwrite:
        (folder / _EXPORTED[-1]).remove()
    for name, data in zip(_EXPORTED, contents, strict=True):
        write_whole(folder / name, data, overwrite)


def lm(
    source: str,
    options: Options,
    preset: str,
    seed: int,
    mode: str = "input",
    corpus: str | None = None,
    epochs: int | None = None,
    checkpoints: str | None = None,
    export: str | None = None,
) -> dict[str, Any]:
    settings = presets.LANGUAGE_MODEL[preset].but(epochs=epochs)
    if export:
        if mode != "input":
            raise UsageError("--export needs an output layer that is trained", "Use --mode input.")
        if Location.parse(export).contains(Location.parse(source)):
            raise UsageError("the --export folder holds the source", "Choose a new folder.")
        for name in _EXPORTED:
            refuse_existing(Location.parse(export) / name, options.committing.overwrite)
    limits = {"train": settings.max_train, "valid": settings.max_test, "test": settings.max_test}
    tokens = {part: words[: limits[part]] for part, words in running_text(corpus).items()}
    with open_session(source, options) as session:
        lexicon = look_up(session.table, set(tokens["train"]) - set(_SPECIALS), session.runner)
        result, affine = session.describe(), session.affine
    known = [word for word, _ in Counter(tokens["train"]).most_common() if word in lexicon.places]
    if not known or min(map(len, tokens.values())) < 2:
        raise InputError(f"the text is empty, or {session.source.name} has none of its words")
    words = [*_SPECIALS, *known]
    number = {word: index for index, word in enumerate(words)}
    text = {
        part: np.array([number.get(word, 1) for word in found]) for part, found in tokens.items()
    }
    places = [lexicon.places[word] for word in known]
    raw, processed = lexicon.vectors[places], lexicon.under(affine)[places]

    training = asdict(settings) | {"seed": seed}
    result |= {"mode": mode, "vocabulary": len(words), "training": training}
    for name, vectors in (("raw", raw), ("processed", processed)):
        model = seeded(seed, partial(LanguageModel, vectors, mode, settings, bool(export)))
        checkpoint = None
        if checkpoints:
            # The epochs are left out, so that a finished run can be made longer.
            facts = (training | {"epochs": 0}, bool(export), digest(vectors, *text.values()))
            file = Location.parse(checkpoints) / f"{mode}-{name}.npz"
            checkpoint = Checkpoint(file, key_of(facts))
        seen, valid, test = (_Text(model, part, settings) for part in text.values())
        with session.runner.monitor.stage(name, 100 * settings.epochs, "% epochs") as advance:
            history = train(
                model, settings, seed, seen.starts, seen.loss, valid.perplexity, advance, checkpoint
            )
            result[name] = {"perplexity": test.perplexity(), "validation_by_epoch": history}
        if name == "raw":
            trained_on_raw = model
    if export:
        counts = np.bincount(text["train"], minlength=len(words))
        _export(trained_on_raw, words, counts, Location.parse(export), options.committing.overwrite)
    return result | {"exported": str(Location.parse(export)) if export else None}

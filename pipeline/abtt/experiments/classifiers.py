"""Text classifiers on frozen word vectors, and one seeded run of one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from abtt.engine.monitor import Advance
from abtt.errors import InputError
from abtt.evaluation.lexicon import Lexicon, look_up
from abtt.experiments.corpora import Example, Labelled, tokenise
from abtt.experiments.presets import Classify
from abtt.experiments.training import device, seeded, tensor, train
from abtt.jobs.session import Session

_WIDTHS = (3, 4, 5)
_RECURRENT = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
_FOLDS = 10
Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # padded words, lengths, classes


class Classifier(nn.Module):
    """With `learns_bias`, its input is v − b for a trained b."""

    def __init__(
        self, kind: str, vectors: np.ndarray, classes: int, preset: Classify, learns_bias: bool
    ) -> None:
        super().__init__()
        dim, hidden = vectors.shape[1], preset.hidden
        padded = np.vstack([np.zeros((1, dim), np.float32), vectors])
        self.register_buffer("vectors", torch.tensor(padded), persistent=False)
        self.bias = nn.Parameter(0.01 * torch.randn(dim)) if learns_bias else None
        self.recurrent = _RECURRENT[kind](dim, hidden, batch_first=True) if kind != "cnn" else None
        widths = _WIDTHS if kind == "cnn" else ()
        self.filters = nn.ModuleList(nn.Conv1d(dim, hidden, w, padding=w - 1) for w in widths)
        self.dropout = nn.Dropout(preset.dropout)
        self.decide = nn.Linear(hidden * max(1, len(widths)), classes)

    def forward(self, words: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        inputs = self.vectors[words]
        if self.bias is not None:
            inputs = inputs - self.bias
        if self.recurrent is not None:
            features = self.recurrent(inputs)[0][torch.arange(len(words)), lengths - 1]
        else:
            inputs = inputs.transpose(1, 2)
            features = torch.cat([self._pooled(f, inputs, lengths) for f in self.filters], dim=1)
        return self.decide(self.dropout(features))

    @staticmethod
    def _pooled(filters: nn.Conv1d, inputs: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        """Windows wholly in the padding do not count, or a result would hang on its batch."""
        found = filters(inputs).relu()
        windows = lengths + filters.kernel_size[0] - 1
        inside = torch.arange(found.shape[2], device=found.device) < windows[:, None]
        return (found * inside[:, None]).max(dim=2).values


@dataclass(frozen=True, eq=False)
class Texts:
    words: list[list[int]]  # places in the lexicon, plus 1; 0 pads
    classes: np.ndarray

    def batches(self, size: int, rng: np.random.Generator) -> list[Batch]:
        """Of texts of like length, so that little is padding."""
        lengths = np.array([len(text) for text in self.words])
        order = np.argsort(lengths * rng.uniform(0.8, 1.25, len(lengths)))
        batches = []
        for start in rng.permutation(np.arange(0, len(order), size)):
            rows = order[start : start + size]
            texts = [torch.tensor(self.words[row]) for row in rows]
            padded = nn.utils.rnn.pad_sequence(texts, batch_first=True).to(device())
            batches.append((padded, tensor(lengths[rows]), tensor(self.classes[rows])))
        return batches


@dataclass(frozen=True, eq=False)
class Fold:
    seed: int
    train: Texts
    validation: Texts
    test: Texts


def _splits(data: Labelled, preset: Classify, seed: int) -> Iterator[list[list[Example]]]:
    rng = np.random.default_rng(seed)

    def shuffled(examples: list[Example]) -> list[Example]:
        return [examples[i] for i in rng.permutation(len(examples))]

    everything, fixed_test = shuffled(data.train), data.test and shuffled(data.test)
    for run in range(preset.runs):
        rest, test = everything, fixed_test
        if not test:
            test = everything[run % _FOLDS :: _FOLDS]
            rest = [example for i, example in enumerate(everything) if i % _FOLDS != run % _FOLDS]
        rest = shuffled(rest)
        held = 0 if data.validation else max(1, len(rest) // 10)
        validation = data.validation or rest[:held]
        validation, test = validation[: preset.max_test], test[: preset.max_test]
        yield [rest[held:][: preset.max_train], validation, test]


class Classification:
    """A labelled set, cut into runs, with the vectors of its words. Unknown words are dropped."""

    def __init__(self, data: Labelled, preset: Classify, seed: int, session: Session) -> None:
        self.preset = preset
        self.labels = sorted({label for label, _ in data.train + (data.test or [])})
        splits = list(_splits(data, preset, seed))
        texts = {text for split in splits for part in split for _, text in part}
        tokens = {text: tokenise(text)[: preset.max_tokens] for text in texts}
        words = [word for text in tokens.values() for word in text]
        self.lexicon: Lexicon = look_up(session.table, words, session.runner)
        place = self.lexicon.places
        if not place:
            raise InputError(f"{session.source.name} has none of the words of {data.name}")
        self.coverage = sum(word in place for word in words) / len(words)

        def encoded(part: list[Example]) -> Texts:
            known = [[place[w] + 1 for w in tokens[text] if w in place] or [0] for _, text in part]
            return Texts(known, np.array([self.labels.index(label) for label, _ in part]))

        self.splits = [Fold(seed + run, *map(encoded, split)) for run, split in enumerate(splits)]

    def model(
        self, kind: str, vectors: np.ndarray, split: Fold, learns_bias: bool = False
    ) -> Classifier:
        build = partial(Classifier, kind, vectors, len(self.labels), self.preset, learns_bias)
        return seeded(split.seed, build)

    def fit(self, model: Classifier, split: Fold, advance: Advance) -> tuple[float, float]:
        """Accuracy ×100 on validation and on test, at the epoch that was best on validation."""
        preset, best = self.preset, {}
        scores: list[float] = []

        def accuracy(texts: Texts) -> float:
            batches = texts.batches(256, np.random.default_rng(0))
            right = sum((model(w, n).argmax(dim=1) == c).sum().item() for w, n, c in batches)
            return 100 * right / len(texts.classes)

        def assess() -> float:
            scores.append(accuracy(split.validation))
            if scores[-1] == max(scores):
                best.update({name: value.clone() for name, value in model.state_dict().items()})
            return scores[-1]

        def loss(batch: Batch) -> torch.Tensor:
            return nn.functional.cross_entropy(model(*batch[:2]), batch[2])

        batches = partial(split.train.batches, preset.batch)
        train(model, preset, split.seed, batches, loss, assess, advance)
        model.load_state_dict(best)
        with torch.no_grad():
            return max(scores), accuracy(split.test)

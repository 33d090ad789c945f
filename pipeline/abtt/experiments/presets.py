"""`paper` has the published settings; `small` takes minutes on two cores."""

from dataclasses import dataclass, replace
from typing import Any, Self


class Preset:
    """What the training loop asks of each."""

    epochs: int
    learning_rate: float
    optimizer: str
    clip: float | None

    def rate(self, epoch: int) -> float:
        return self.learning_rate

    def but(self, **changes: Any) -> Self:
        """With those of the changes that are not None."""
        given = {key: value for key, value in changes.items() if value is not None}
        return replace(self, **given)  # type: ignore[type-var]


@dataclass(frozen=True)
class Classify(Preset):
    hidden: int  # units of an RNN, or filters of each width
    epochs: int
    runs: int  # seeds, or folds of ten
    learning_rate: float
    max_train: int | None
    max_test: int | None
    max_tokens: int
    batch: int = 64
    dropout: float = 0.5
    optimizer: str = "Adam"
    clip = 5.0


@dataclass(frozen=True)
class LanguageModelling(Preset):
    hidden: int
    epochs: int
    optimizer: str
    learning_rate: float
    steady_epochs: int  # after these, the rate is divided by `decay` each epoch
    decay: float
    dropout: float
    max_train: int | None  # tokens
    max_test: int | None
    init: float | None  # None keeps PyTorch's own initialisation
    batch: int = 20
    steps: int = 35
    clip: float = 5.0

    def rate(self, epoch: int) -> float:
        return self.learning_rate / self.decay ** max(0, epoch + 1 - self.steady_epochs)


@dataclass(frozen=True)
class Maximisation(Preset):
    words: int
    epochs: int
    learning_rate: float
    batch: int = 1024
    # λ = 1e-5 on a table of 20,000 against a batch-mean loss is this much on each word.
    penalty: float = 0.2
    optimizer, clip = "Adam", None


CLASSIFY = {
    "paper": Classify(128, 25, 10, 1e-3, None, None, 400),
    "small": Classify(48, 4, 3, 4e-3, 5000, 2000, 64),
}
# Customary learning rates, for a classifier that is not trained with its preset's optimizer.
OTHER_RATES = {"SGD": 0.1, "Adagrad": 0.01}
LANGUAGE_MODEL = {
    "paper": LanguageModelling(650, 39, "SGD", 1.0, 6, 1.2, 0.5, None, None, 0.05),
    "small": LanguageModelling(128, 2, "Adam", 4e-3, 1, 2.0, 0.1, 150_000, 20_000, None),
}
MAXIMISATION = {"paper": Maximisation(20_000, 100, 1e-3), "small": Maximisation(6000, 30, 1e-2)}
TSNE_ITERATIONS = {"paper": 1000, "small": 500}

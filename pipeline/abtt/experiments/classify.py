"""Section 4 and appendix B of All-but-the-Top: classifiers, and the mean that they learn."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from abtt.errors import UsageError
from abtt.experiments import presets
from abtt.experiments.classifiers import Classification
from abtt.experiments.corpora import Labelled, labelled
from abtt.jobs.session import Session, open_session
from abtt.maths.affine import AffineMap, unit_rows
from abtt.maths.methods import METHODS
from abtt.options import Options

_COMPONENTS = range(5)


def _spread(values: Sequence[float] | np.ndarray) -> dict[str, Any]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "spread": deviation, "runs": list(map(float, values))}


def _candidates(session: Session) -> dict[int | None, AffineMap]:
    """By D: from 0 to 4, unless the options settle it."""
    fitting = session.options.fitting
    has_count = not fitting.transform and "components" in METHODS[fitting.method].parameters
    if fitting.components is not None or not has_count:
        return {session.describe()["components"]: session.affine}
    moments = session.moments(session.weighting)
    counts = [
        n for n in _COMPONENTS if n < min(moments.dim // 2, moments.rows - 1, fitting.dim or 5)
    ]
    fitted = {
        n: session.fit(session.weighting, replace(fitting, components=n)) for n in counts or [0]
    }
    return {n: session.with_asked_lengths(affine) for n, affine in fitted.items()}


def _chosen(
    preset: str, dataset: str | None = None, file: str | None = None, **changes: Any
) -> tuple[presets.Classify, Labelled]:
    rate = presets.OTHER_RATES.get(changes.get("optimizer", ""))
    settings = presets.CLASSIFY[preset].but(**changes, learning_rate=rate)
    return settings, labelled(dataset, file)


def _about(session: Session, name: str, task: Classification, seed: int) -> dict[str, Any]:
    training = asdict(task.preset) | {"seed": seed}
    about = {"dataset": name, "coverage": task.coverage, "training": training, "models": []}
    return session.describe() | about


def _compared(scores: np.ndarray, counts: list[int | None]) -> dict[str, Any]:
    """From scores of shape (raw and then each D, runs, validation and test)."""
    best = scores[1:, :, 0].argmax(axis=0)
    raw, processed = scores[0, :, 1], scores[1 + best, np.arange(len(best)), 1]
    return {
        "raw": _spread(raw),
        "processed": _spread(processed),
        "change": _spread(processed - raw),
        "chosen_components": [counts[index] for index in best],
        "by_components": [
            {"components": count, "validation": found[:, 0].tolist(), "test": found[:, 1].tolist()}
            for count, found in zip(counts, scores[1:], strict=True)
        ],
    }


def classify(
    source: str, options: Options, models: Sequence[str], seed: int, **choices: Any
) -> dict[str, Any]:
    settings, data = _chosen(**choices)
    with open_session(source, options) as session:
        task, maps = Classification(data, settings, seed, session), _candidates(session)
        result = _about(session, data.name, task, seed)
    counts = list(maps)
    result["components"] = counts[0] if len(counts) == 1 else None
    total = 100 * settings.epochs * settings.runs * (1 + len(maps))
    for kind in models:
        with session.runner.monitor.stage(kind, total, "% epochs") as advance:
            scores = [
                [
                    task.fit(task.model(kind, vectors, split), split, advance)
                    for split in task.splits
                ]
                for vectors in map(task.lexicon.under, (None, *maps.values()))
            ]
        result["models"].append({"model": kind} | _compared(np.array(scores), counts))
    return result


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    first, second = unit_rows(np.array([a, b]))
    return float(first @ second)


def learned_mean(
    source: str, options: Options, models: Sequence[str], seed: int, **choices: Any
) -> dict[str, Any]:
    settings, data = _chosen(**choices)
    with open_session(source, options) as session:
        affine = session.affine
        if affine.output_dim != affine.dim:
            raise UsageError(
                "biases of different dimensions cannot be compared", "Leave out --dim."
            )
        task = Classification(data, settings, seed, session)
        result = _about(session, data.name, task, seed)
    mean, tables = affine.mean, (task.lexicon.vectors, task.lexicon.under(affine))

    def cosines(pair: list[Any]) -> tuple[float, float]:
        """With the raw model's bias: of the other's plus the mean, and of the mean alone."""
        original, processed = (model.bias.detach().cpu().numpy() for model in pair)
        return _cosine(processed + mean, original), _cosine(mean, original)

    names = ("cosine", "cosine_before_training", "cosine_of_mean_alone")
    total = 200 * settings.epochs * settings.runs
    for kind in models:
        found = []
        with session.runner.monitor.stage(kind, total, "% epochs") as advance:
            for split in task.splits:
                pair = [task.model(kind, vectors, split, learns_bias=True) for vectors in tables]
                untrained, _ = cosines(pair)
                for model in pair:
                    task.fit(model, split, advance)
                trained, of_mean = cosines(pair)
                found.append((trained, untrained, of_mean))
        spreads = map(_spread, np.transpose(found))
        result["models"].append({"model": kind} | dict(zip(names, spreads, strict=True)))
    return result

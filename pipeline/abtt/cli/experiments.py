"""`abtt experiment`."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import click

from abtt.cli import flags
from abtt.cli.console import Json, command, table
from abtt.cli.help import CommandGroup
from abtt.errors import require
from abtt.options import METHOD, OPTIONS, Options

_POSITIVE = click.IntRange(min=1)
_COMMON = flags.together(
    flags.own(
        "--preset [small|paper]",
        "small (default) takes minutes; paper is full size.",
        default="small",
    ),
    flags.own("--seed N", "Default: 0.", type=click.IntRange(0, 2**31), default=0),
)
_EPOCHS = flags.own("--epochs N", "Default: set by --preset.", type=_POSITIVE)
_ANY_SOURCE = flags.together(_COMMON, flags.method, flags.opening)
_A_MODEL = flags.together(
    _COMMON,
    flags.of(*(name for name in METHOD if name != "counts")),
    flags.of("transform", "tensor", "vocab", "overwrite"),
)


def _call(module: str, function: str, settings: dict[str, Any], needs_torch: bool = True) -> Json:
    if needs_torch:
        require("torch", "torch")
    shared = {name: settings.pop(name) for name in OPTIONS if name in settings}
    work = getattr(import_module(f"abtt.experiments.{module}"), function)
    return work(options=Options.of(shared, shared, function), **settings)


def _texts(*models: str) -> flags.Decorator:
    usage = f"--model [{'|'.join(models)}]"
    return flags.together(
        flags.own("--dataset [mr|subj|trec|sst5|imdb]", "Default: trec."),
        flags.own("--file FILE", "Your own texts: a label, a tab and a text on each line."),
        flags.own(usage, "May be repeated. Default: all.", "models", multiple=True, default=models),
        flags.own(
            "--runs N", "How many runs to average. Default: set by --preset.", type=_POSITIVE
        ),
        _EPOCHS,
    )


def _spread(found: dict[str, Any], form: str) -> str:
    spread = "" if found["spread"] is None else f" ± {found['spread']:{form.lstrip('+')}}"
    return f"{found['mean']:{form}}{spread}"


def _by_model(result: Json, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    runs, share = result["training"]["runs"], result["coverage"]
    yield f"{result['dataset']}, {runs} run(s); the table has {share:.1%} of its tokens"
    yield from table(rows)


def _describe_accuracy(result: Json) -> Iterator[str]:
    rows = [("test accuracy", "raw", "processed", "change", "D chosen")]
    for found in result["models"]:
        raw, processed = (_spread(found[key], ".2f") for key in ("raw", "processed"))
        counts = " ".join("-" if n is None else str(n) for n in found["chosen_components"])
        rows.append((found["model"], raw, processed, _spread(found["change"], "+.2f"), counts))
    return _by_model(result, rows)


@command(_describe_accuracy)
@click.argument("source")
@flags.together(_texts("cnn", "rnn", "gru", "lstm"), _ANY_SOURCE)
def classify(**settings: Any) -> Json:
    """Train text classifiers on raw and on processed vectors.

    Unless -D is given, it is chosen from 0 to 4 on validation data.
    """
    return _call("classify", "classify", settings)


def _describe_cosines(result: Json) -> Iterator[str]:
    keys = ("cosine", "cosine_before_training", "cosine_of_mean_alone")
    rows = [["cosine with b_orig", "b_proc + μ", "before training", "μ alone"]]
    for found in result["models"]:
        rows.append([found["model"], *(_spread(found[key], ".3f") for key in keys)])
    return _by_model(result, rows)


@command(_describe_cosines)
@click.argument("source")
@flags.own("--optimizer [Adam|SGD|Adagrad]", "Default: Adam, which rescales the bias's gradient.")
@flags.together(_texts("rnn", "gru", "lstm"), _ANY_SOURCE)
def learned_mean(**settings: Any) -> Json:
    """See whether an RNN learns to subtract the mean by itself."""
    return _call("classify", "learned_mean", settings)


def _describe_perplexity(result: Json) -> Iterator[str]:
    yield f"Vectors as {result['mode']}; vocabulary of {result['vocabulary']:,}"
    rows = [("perplexity", "validation", "test")]
    for name in ("raw", "processed"):
        validation, test = result[name]["validation_by_epoch"][-1], result[name]["perplexity"]
        rows.append((name, f"{validation:.1f}", f"{test:.1f}"))
    yield from table(rows)
    if result["exported"]:
        yield f"Wrote {result['exported']}"


@command(_describe_perplexity)
@click.argument("source")
@flags.own("--mode [input|output|tied]", "Where the frozen vectors go. Default: input.")
@flags.own("--corpus DIR", "train.txt, valid.txt and test.txt. Default: Penn Treebank.")
@flags.own("--checkpoints DIR", "Save after each epoch here, and resume from it.")
@flags.own("--export DIR", "Train an output bias too, and write the raw run's output layer.")
@flags.together(_EPOCHS, flags.of("overwrite"), _ANY_SOURCE)
def lm(**settings: Any) -> Json:
    """Train an LSTM language model on raw and on processed vectors."""
    return _call("lm", "lm", settings)


def _describe_bias(result: Json) -> Iterator[str]:
    words, variance = result["regression_words"], result["bias_variance"]
    yield f"Bias against log count, {result['words']:,} words: Pearson {result['pearson']:.3f}"
    yield f"Predicting the bias of {words:,} words, whose variance is {variance:.4g}:"
    rows = [("mean squared error", "train", "test")]
    for name, errors in result["regressions"].items():
        rows.append((name, f"{errors['train']:.4g}", f"{errors['test']:.4g}"))
    yield from table(rows)
    if result["plot"]:
        yield f"Wrote {result['plot']}"


@command(_describe_bias)
@click.argument("source", metavar="MODEL")
@flags.own("--counts FILE", "Word counts.", "frequencies", required=True)
@flags.own("--am SOURCE", "What abtt experiment am wrote for this model. Default: compute it.")
@flags.own("--plot FILE", "Draw bias against log count, as .png or .svg.")
@_A_MODEL
def output_bias(**settings: Any) -> Json:
    """Relate a model's output bias to word frequency and to its embeddings.

    MODEL is hf://OWNER/MODEL or a model folder. Method options process its output weights first.
    """
    return _call("output_bias", "output_bias", settings, needs_torch=False)


def _describe_am(result: Json) -> Iterator[str]:
    yield f"Wrote {' and '.join(result['written'])}"
    yield f"{result['words']:,} words, cross-entropy {result['cross_entropy']:.3f}"


@command(_describe_am)
@click.argument("source", metavar="MODEL")
@click.argument("dest")
@flags.own("--counts FILE", "Word counts. Default: go by row order.", "frequencies")
@flags.own("--top N", "How many of the most frequent words.", type=_POSITIVE)
@flags.own("--baseline DEST", "Also write the same words' output embeddings.")
@flags.together(_EPOCHS, _A_MODEL)
def am(**settings: Any) -> Json:
    """Write activation-maximisation embeddings of a model's output layer.

    MODEL is hf://OWNER/MODEL or a model folder. Method options process its output weights first.
    """
    return _call("am", "am", settings)


@command(lambda result: [f"Wrote {result['picture']}: {len(result['points']):,} words"])
@click.argument("source")
@click.argument("picture", metavar="PICTURE.png")
@flags.own("--against SOURCE", "The table that arrows point to. Default: SOURCE, processed.")
@flags.own("--words A,B,...", "Default: the years from 1900.")
@flags.together(flags.of("overwrite"), _ANY_SOURCE)
def tsne(**settings: Any) -> Json:
    """Draw how chosen words move from one table to another."""
    return _call("tsne", "tsne", settings, needs_torch=False)


experiment = CommandGroup(
    "experiment",
    [classify, learned_mean, lm, output_bias, am, tsne],
    help="Test vectors inside neural networks. Needs the torch extra.",
)

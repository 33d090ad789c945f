"""The methods, each with the parameters that it takes. Their arithmetic is in `maps`.

The command line lists the methods in its help, so this module imports nothing heavy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from abtt.errors import UsageError

Settings = dict[str, Any]


@dataclass(frozen=True)
class Method:
    """Each of its callables is given d, the number of dimensions of the input."""

    function: str  # in `maps`; it is called with the moments, and the parameters as keywords
    help: str
    # The options that it takes, each with its default. They are refused with other methods.
    parameters: Mapping[str, Callable[[int], Any]] = field(default_factory=dict)
    widest: Callable[[int, int], int] = lambda d, components: d  # the largest --dim
    trials: Callable[[int], list[Settings]] | None = None  # in place of those of `to_try`
    by_frequency: bool = False  # weights rows by rank unless told otherwise
    rescales: bool = False  # a share of variance removed would mean nothing

    def defaults(self, d: int) -> Settings:
        return {name: default(d) for name, default in self.parameters.items()}

    def to_try(self, d: int) -> list[Settings]:
        """The settings that `tune` tries: unless it has its own, D at half, once and twice."""
        if self.trials:
            return self.trials(d)
        if usual := self.defaults(d).get("components"):
            return [{"components": n} for n in sorted({max(1, usual // 2), usual, 2 * usual})]
        return [{}]


def _in_300(count: int) -> Callable[[int], int]:
    """A D that was published for 300 dimensions, in proportion for any other number."""
    return lambda d: max(1, round(count * d / 300))


def _half(d: int) -> int:
    return max(1, d // 2)


def component_grid(d: int) -> list[int]:
    steps = {round(step * max(1, d / 300)) for step in (4, 5, 7, 10, 14, 20, 30, 45)}
    return sorted(steps | {0, 1, 2, 3, _in_300(3)(d)})


def _whole_grid(d: int) -> list[Settings]:
    plain = [{"components": count} for count in component_grid(d)]
    return [*plain, *({**settings, "weights": "rank"} for settings in plain[::2])]


# Simpler ones come first: in `tune` they win a tie.
METHODS = {
    "abtt": Method(
        "all_but_the_top",
        "Subtract the mean, and remove the top D components.",
        {"components": _in_300(3)},
        trials=_whole_grid,
    ),
    "abtt-uncentred": Method(
        "uncentred",
        "As abtt, but project the vectors before they are centred.",
        {"components": _in_300(3)},
    ),
    "pvn": Method(
        "pvn",
        "Shrink the top D components to the variance of the next.",
        {"components": _in_300(11)},
    ),
    "cap": Method(
        "cap",
        "Shrink the top D components to below the variance of the next.",
        {"components": _in_300(100)},
        # With a small D it is abtt in all but name.
        trials=lambda d: [{"components": _in_300(count)(d)} for count in (100, 150)],
    ),
    "pca": Method("pca", "Subtract the mean, and keep the top --dim components.", {"dim": _half}),
    "pca-uncentred": Method(
        "pca_uncentred",
        "Keep the top --dim directions, without subtracting the mean.",
        {"dim": _half},
    ),
    "ppa-pca": Method(
        "ppa_pca",
        "Run abtt, reduce by PCA, and run abtt again.",
        {"components": _in_300(7), "dim": _half},
        widest=lambda d, components: d - components,
    ),
    "whiten": Method(
        "whiten", "Give every direction the same variance.", {"dim": lambda d: d}, rescales=True
    ),
    "zipf-whiten": Method(
        "whiten",
        "Whiten, with rows weighted by word frequency.",
        {"dim": lambda d: d},
        by_frequency=True,
        rescales=True,
    ),
    "conceptor": Method("conceptor", "Shrink the directions that have a high variance."),
    "rotate": Method(
        "rotate",
        "Spread the variance evenly over --dim values, for --dtype bit or bit2.",
        {"dim": lambda d: d},
        widest=lambda d, components: max(2 * d, 4096),
        trials=lambda d: [],
    ),
    "truncate": Method(
        "truncate",
        "Keep the first --dim values, for Matryoshka models.",
        {"dim": _half},
        trials=lambda d: [],
    ),
    "none": Method("unchanged", "Leave the values as they are.", trials=lambda d: []),
}


def check_method(name: str, given: Mapping[str, Any]) -> Method:
    """The method of that name, unless a parameter that only other methods take is given."""
    if name not in METHODS:
        raise UsageError(f"there is no method {name!r}", f"Choose from {', '.join(METHODS)}.")
    for key, value in given.items():
        able = [other for other, method in METHODS.items() if key in method.parameters]
        if value is not None and able and name not in able:
            raise UsageError(
                f"the method {name} takes no --{key.replace('_', '-')}",
                f"Leave it out: it goes with {', '.join(able)}.",
            )
    return METHODS[name]


def parameters_of(name: str, width: int, given: Mapping[str, Any]) -> Settings:
    """The method's parameters for vectors of `width` numbers, checked, with defaults filled in."""
    method = check_method(name, given)
    found = {k: v if given.get(k) is None else given[k] for k, v in method.defaults(width).items()}
    components, dim = found.get("components", 0), found.get("dim", width)
    if components >= width:
        raise UsageError(
            f"D = {components} is too large for vectors of {width} dimensions",
            f"Choose -D from 0 to {width - 1}.",
        )
    if dim > (widest := method.widest(width, components)):
        raise UsageError(
            f"--dim {dim} is more than the {widest} dimensions that {name} can give",
            f"Choose --dim up to {widest}.",
        )
    if components >= dim:
        raise UsageError(
            f"D = {components} is too large for an output of {dim} dimensions",
            "Choose a smaller -D or a larger --dim.",
        )
    return found


def resolve(name: str, width: int, components: int | None, dim: int | None) -> tuple[int, int]:
    """D, which is 0 for a method without one, and the output dimension."""
    found = parameters_of(name, width, {"components": components, "dim": dim})
    return found.get("components", 0), found.get("dim", width)

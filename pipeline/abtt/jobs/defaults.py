"""What a fit does where the options are silent. The table decides."""

from dataclasses import replace
from typing import Literal

import numpy as np

from abtt.errors import UsageError
from abtt.maths.affine import AffineMap, row_norms
from abtt.maths.methods import check_method
from abtt.maths.moments import Moments
from abtt.options import Options
from abtt.sources.source import Source

Holds = Literal["words", "documents"]
_ROUNDING = 0.01  # of a length of 1, after bfloat16 or three decimals
_SHARE_OF_UNIT_ROWS = 0.95


def _method_for_documents(options: Options) -> str | None:
    if options.dtype == "bit":
        return "rotate"
    if options.dim:
        return "pca-uncentred"
    return "none" if options.dtype in ("float16", "int8") else None


def with_method(options: Options, holds: Holds, source: Source, only_tries: bool) -> Options:
    """What `only_tries` a method on documents, and keeps no result, may try the paper's."""
    method: str | None = options.method
    if not method and holds == "documents" and options.components is None:
        method = _method_for_documents(options)
        if not (method or only_tries):
            raise UsageError(
                f"{source.name} has no words for keys, so it is taken for documents, and no one "
                "method is right for those",
                "To find what helps or shrinks your searches, run: abtt tune SOURCE. For the same "
                "searches in a quarter of the size, pass --dtype int8. For All-but-the-Top, as "
                "for words, pass --method abtt.",
            )
    options = replace(options, method=method or "abtt")
    check_method(options.method, vars(options))
    return options


def has_unit_rows(source: Source, moments: Moments) -> bool:
    """The moments rule most tables out, so few have to be read again."""
    mean_square = np.trace(moments.covariance) + moments.mean @ moments.mean
    if not 0.8 < mean_square < 1.25:
        return False
    lengths = row_norms(source.some_rows())
    are_unit = np.abs(lengths[lengths > 0] - 1) < _ROUNDING
    return bool(are_unit.sum() >= _SHARE_OF_UNIT_ROWS * len(are_unit))


def with_switches(affine: AffineMap, options: Options, unit_in: bool = False) -> AffineMap:
    """Unless told otherwise, zero rows stay zero, and unit rows keep their length."""
    defaults = {"normalize": unit_in, "keep_zero_rows": True}
    unasked = tuple(
        name
        for name, is_on in defaults.items()
        if is_on and getattr(options, name) is None and not affine.changes_nothing
    )
    return replace(
        affine,
        normalize=options.normalize or "normalize" in unasked,
        keep_zero_rows=options.keep_zero_rows or "keep_zero_rows" in unasked,
        unasked=unasked,
    )

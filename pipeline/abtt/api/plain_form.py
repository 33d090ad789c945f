"""A transform as one matrix and one vector, where that is all there is to it."""

import numpy as np

from abtt.errors import UsageError
from abtt.maths.affine import AffineMap


def refuse_lengths(affine: AffineMap, form: str) -> None:
    if affine.lengths:
        raise UsageError(
            f"{form} cannot give each word its length, as this transform does",
            "Fit without --lengths, or take Transform.without_lengths(): the directions are the "
            "same.",
        )


def plain_form(affine: AffineMap, form: str) -> tuple[np.ndarray, np.ndarray]:
    """A and b of y = x A + b, in float64. `form` names what they are for, in a refusal.

    It gives every row's direction. What is on by default, unit length and zero rows, is left out.
    """
    refuse_lengths(affine := affine.as_asked(), form)
    if affine.normalize:
        raise UsageError(
            f"{form} cannot scale rows to length 1, as this transform does",
            "Fit without --normalize and scale the result yourself, or export to .onnx.",
        )
    bias = affine.offset - affine.linear(affine.mean)
    if affine.keep_zero_rows and bias.any():
        raise UsageError(
            f"{form} cannot keep zero rows at zero, as this transform does",
            "Fit without --keep-zero-rows, or export to .onnx.",
        )
    return affine.linear(np.eye(affine.dim)), bias

"""From moments and options to a map, and what that map does to the table."""

from dataclasses import replace
from typing import Any

import numpy as np

from abtt.maths.affine import AffineMap
from abtt.maths.isotropy import isoscore
from abtt.maths.maps import fit_map
from abtt.maths.methods import METHODS, parameters_of
from abtt.maths.moments import Moments
from abtt.maths.spectrum import suits_lanczos
from abtt.options import Options


def fit_with(moments: Moments, options: Options) -> AffineMap:
    affine = fit_map(moments, options.method, vars(options))
    return replace(affine, normalize=options.normalize, keep_zero_rows=options.keep_zero_rows)


def summarise(moments: Moments, affine: AffineMap, options: Options) -> dict[str, Any]:
    """Figures of the rows as they were weighted for the fit, before any normalising or lengths."""
    method = METHODS[options.method]
    count = parameters_of(options.method, moments.dim, vars(options)).get("components")
    after = affine.map_moments(moments)
    variance = float(np.trace(moments.covariance))
    removed = 1 - float(np.trace(after.covariance)) / variance if variance else 0.0
    # For a wide table, only as much of the spectrum as the fit had to find.
    wide = affine.matrix is None and suits_lanczos(moments.dim, count or 1)
    spectrum = moments.leading(count or 1) if wide else moments.spectrum
    return {
        "method": options.method,
        "components": count,
        "lengths": affine.lengths and affine.lengths.kind,
        "variance_removed": None if method.rescales else max(0.0, removed),
        "mean_norm": float(np.linalg.norm(moments.mean)),
        "mean_norm_after": float(np.linalg.norm(after.mean)),
        "isoscore_before": isoscore(moments.covariance),
        "isoscore_after": isoscore(after.covariance),
        "total_variance": variance,
        "spectrum": spectrum.values.tolist(),
    }

"""The geometry of a table before and after: section 2 and appendix A of the paper."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Unpack

import numpy as np

from abtt import keywords
from abtt.engine.moments import merge_pair
from abtt.engine.weights import Weighting
from abtt.errors import InputError
from abtt.evaluation import room
from abtt.evaluation.neighbours import Leaders, as_text, leaders, merge_leaders
from abtt.evaluation.stored import Stored
from abtt.formats.arrays.numpy_headers import is_transform, may_be_npz
from abtt.formats.side.counts import read_counts
from abtt.jobs.session import ANALYSIS, Session, open_session
from abtt.maths import isotropy
from abtt.maths.affine import AffineMap, row_norms, unit_rows
from abtt.maths.moments import Moments, moments_of
from abtt.maths.value_types import ValueType
from abtt.options import Options
from abtt.sources.input import is_path
from abtt.storage.address import takes_storage_options
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.store.npz import load_map, transform_id
from abtt.table.block import Block, nonzero_rows
from abtt.table.counts import Counts
from abtt.table.request import Needs
from abtt.table.table import with_lengths

# Z is exact in each of a sample of directions. Sampling the rows would miss the few that rule it.
_RANDOM_DIRECTIONS, _FEWER_DIRECTIONS, _MANY_ROWS = 1000, 200, 100_000
_END_WORDS = 8
_PLOTTED_WORDS = 1500
_TILE_ROWS = 512


@dataclass(frozen=True, eq=False)
class _Sums:
    norms: np.ndarray  # before and after
    log_z: list[np.ndarray]  # before and after: eigenvectors, their negatives, random directions
    with_frequency: Moments  # of the coefficients and, last, log frequency
    ends: Leaders  # each direction's positive end, then each one's negative end
    points: list[tuple[bytes, list[float]]]


@dataclass(frozen=True, eq=False)
class _Diagnosis:
    affine: AffineMap
    kept_as: ValueType
    axes: list[np.ndarray]  # before and after, in columns
    random: list[np.ndarray]  # likewise
    removed_parts: np.ndarray | None  # along `random`: of each of `directions`, then of the mean
    mean: np.ndarray
    directions: np.ndarray
    counts: Counts | None
    plotted_rows: np.ndarray
    skips_zero_rows: bool

    def __call__(self, block: Block) -> _Sums | None:
        rows = block.first_row + np.arange(len(block))
        if self.skips_zero_rows and not (real := nonzero_rows(block.vectors)).all():
            block, rows = (block.select(real), rows[real])
        if not len(block):
            return None
        mapped = with_lengths(self.affine, block.words, rows, block.vectors)
        views = [block.vectors, _as_stored(self.kept_as, mapped)]
        coefficients = (block.vectors - self.mean) @ self.directions.T
        frequency = self.counts.of(block.words) if self.counts else 1 / (rows + 1)
        known = frequency > 0
        joint = np.column_stack([coefficients, np.log(np.where(known, frequency, 1))])
        plotted = np.flatnonzero(np.isin(rows, self.plotted_rows) & known)
        norms = list(map(row_norms, views))
        tiles = (slice(at, at + _TILE_ROWS) for at in range(0, len(block), _TILE_ROWS))
        longest = max(own.max() for own in norms)
        log_z = (
            self._log_z([v[tile] for v in views], coefficients[tile], longest) for tile in tiles
        )
        return _Sums(
            np.array([own.sum(dtype=np.float64) for own in norms]),
            reduce(_add_logs, log_z),
            moments_of(joint[known]),
            leaders(block, np.vstack([coefficients.T, -coefficients.T]), _END_WORDS),
            [(block.word(row), joint[row].tolist()) for row in plotted],
        )

    def _log_z(self, views: list[np.ndarray], coefficients: np.ndarray, longest: float) -> list:
        after = views[1] @ self.random[1]
        if self.removed_parts is None:
            before = views[0] @ self.random[0]
        else:
            before = np.column_stack([coefficients, np.ones_like(after[:, 0])]) @ self.removed_parts
            before += after
        log_z = partial(isotropy.log_partition, most=longest)
        return [
            # An eigenvector's sign is arbitrary, so both are tried.
            np.append(log_z(view @ axes, both_signs=True), log_z(random))
            for view, axes, random in zip(views, self.axes, (before, after), strict=True)
        ]


def _add_logs(one: list[np.ndarray], other: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(np.logaddexp, one, other))


def _add(earlier: _Sums | None, later: _Sums | None) -> _Sums | None:
    if not (earlier and later):
        return earlier or later
    return _Sums(
        earlier.norms + later.norms,
        _add_logs(earlier.log_z, later.log_z),
        merge_pair(earlier.with_frequency, later.with_frequency),
        merge_leaders(_END_WORDS, earlier.ends, later.ends),
        earlier.points + later.points,
    )


def _as_stored(kept_as: ValueType, mapped: np.ndarray) -> np.ndarray:
    """Only the map's own values, without the part along the mean that bit2 keeps beside them."""
    rows = np.pad(mapped, ((0, 0), (0, 1))) if kept_as.has_mean_part else mapped
    return Stored(row_type=kept_as)(rows)[:, : mapped.shape[1]]


def _stored_moments(kept_as: ValueType, skips_zero_rows: bool, block: Block) -> Moments:
    return moments_of(_as_stored(kept_as, block.counted_rows(skips_zero_rows)))


def _random_directions(dim: int, rows: int) -> np.ndarray:
    count = _FEWER_DIRECTIONS if rows > _MANY_ROWS else _RANDOM_DIRECTIONS
    return unit_rows(np.random.default_rng(0).standard_normal((count, dim))).T.astype(np.float32)


def _removed_parts(affine: AffineMap, mean: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """What a map with no matrix takes from a row: for each coefficient around `mean`, and for 1."""
    parts = np.zeros_like(directions)
    parts[: len(affine.shrink)] = affine.shrink[:, None] * affine.components
    return np.vstack([parts, mean - affine.linear(mean - affine.mean) - affine.offset])


def _geometry(moments: Moments, uncentred: np.ndarray, norms: float, log_z: np.ndarray) -> dict:
    on_axes, random = np.split(log_z, [2 * moments.dim])
    relative = np.exp(random - np.logaddexp.reduce(random)) * len(random)
    first, second = isotropy.approximations(moments.mean, uncentred)
    variances = moments.spectrum.values
    return {
        "mean_norm": float(np.linalg.norm(moments.mean)),
        "average_norm": norms / moments.rows,
        "isotropy": float(np.exp(on_axes.min() - on_axes.max())),
        "log_isotropy": float(on_axes.min() - on_axes.max()),
        "isotropy_first_order": first,
        "isotropy_second_order": second,
        "isoscore": isotropy.isoscore(moments.covariance),
        "z_spread": float(relative.std()),
        "z": relative.tolist(),
        "variance_ratios": (variances / (variances.sum() or 1)).tolist(),
    }


def _remainder(moments: Moments, count: int, ends: Leaders) -> dict[str, Any]:
    """Appendix A: is what is left as flat as noise, and are the removed coefficients small?"""

    def relative(values: np.ndarray) -> list[float]:
        return (values / (np.sqrt(np.mean(values**2)) or 1)).tolist()

    half = len(ends) // 2
    bound = max((ends[i + side][0][0] for i in range(count) for side in (0, half)), default=0.0)
    rest = np.sqrt(moments.spectrum.values[count:])
    noise = isotropy.gaussian_singular_values(moments.rows, len(rest))
    return {
        "components": count,
        "largest_coefficient": bound,
        "d_a_squared": count * bound**2,
        "singular_values": relative(rest),
        "gaussian_singular_values": relative(noise),
    }


@takes_storage_options
def inspect(
    source: Any, *, counts: Any = None, **options: Unpack[keywords.Inspect]
) -> dict[str, Any]:
    """Diagnose a path or `Embeddings` before and after the method.

    `counts` gives the frequencies to compare with; without it, row rank stands in. The path of
    a saved transform gives a description of that.
    """
    checked = with_frequencies(dict(options), counts, "abtt.inspect")
    if is_path(source):
        with expected_failures(file := Location.parse(source), reading=True):
            if may_be_npz(file) and not file.is_dir() and is_transform(file):
                return _of_transform(file)
    needs = Needs(wants_words=True, allows_nulls=True)
    with open_session(source, checked, needs=needs, room=room.to_inspect) as session:
        return session.describe() | diagnose(session, counts)


def _of_transform(file: Location) -> dict[str, Any]:
    affine = load_map(file)
    return {
        "source": str(file),
        "transform_id": transform_id(affine),
        "method": affine.method,
        "components": len(affine.components) if affine.matrix is None else None,
        "dimensions": affine.dim,
        "output_dimensions": affine.output_dim,
        "mean_norm": float(np.linalg.norm(affine.mean)),
        "lengths": affine.lengths and affine.lengths.kind,
        "dtype": affine.dtype,
        "normalize": affine.normalize,
        "keep_zero_rows": affine.keep_zero_rows,
        "has_profile": affine.profile is not None,
    }


def with_frequencies(options: dict[str, Any], counts: Any, place: str, *more: str) -> Options:
    """Counts that are there to be compared with also serve a fit or lengths that need them."""
    allowed = (*ANALYSIS, *more)
    if not (options.get("lengths") or options.get("weights") == "counts"):
        checked = Options.of(options, allowed, place)
        if checked.fitting.weights or not checked.fitting.by_frequency:
            return checked
    return Options.of(options | {"counts": counts}, allowed, place)


def diagnose(session: Session, counts: Any) -> dict[str, Any]:
    table, affine = session.table, session.affine
    plain = Weighting(skips_zero_rows=session.options.reading.skips_zero_rows)
    before = session.moments(plain)
    kept_as = session.options.writing.value_type
    is_affine = not (affine.normalize or affine.lengths or session.options.writing.dtype)
    if not is_affine:
        of_block = partial(_stored_moments, kept_as, plain.skips_zero_rows)
        after = session.runner.scan("moments", table.mapped(affine), of_block, merge_pair)
    else:
        after = affine.map_moments(before)
    spectra = [moments.uncentred_spectrum for moments in (before, after)]
    removed = len(affine.components)
    directions = np.vstack([affine.components, before.leading(2).vectors[removed:]])
    # Spread evenly over log rank and over rank, so that frequent words show in the plot too.
    spaced = (space(1, table.rows, _PLOTTED_WORDS) for space in (np.geomspace, np.linspace))
    random = [_random_directions(moments.dim, table.rows) for moments in (before, after)]
    parts = None
    restores = affine.restores_zero_rows and not plain.skips_zero_rows
    # A change of low rank lets one product serve before and after.
    if is_affine and affine.matrix is None and not restores:
        parts = (_removed_parts(affine, before.mean, directions) @ random[0]).astype(np.float32)
    diagnosis = _Diagnosis(
        affine,
        kept_as,
        [spectrum.vectors.T.astype(np.float32) for spectrum in spectra],
        random,
        parts,
        before.mean.astype(np.float32),
        directions.astype(np.float32),
        read_counts(Location.parse(counts)) if counts else None,
        np.unique(np.concatenate(list(spaced)).astype(int)) - 1,
        plain.skips_zero_rows,
    )
    sums = session.runner.scan("inspect", table, diagnosis, _add)
    assert sums is not None

    covariance = sums.with_frequency.covariance
    scale = np.sqrt(np.maximum(covariance.diagonal()[:-1] * covariance[-1, -1], 0))
    if counts and not sums.with_frequency.rows:
        raise InputError(
            f"the counts have none of the words of {session.source.name}",
            "Give the counts of its words, or leave out --counts.",
        )
    result: dict[str, Any] = {
        name: _geometry(moments, spectrum.values, float(norms), log_z)
        for name, moments, spectrum, norms, log_z in zip(
            ("before", "after"), (before, after), spectra, sums.norms, sums.log_z, strict=True
        )
    }
    result["remainder"] = _remainder(before, removed, sums.ends)
    result["frequency"] = {
        "measure": "log count" if counts else "-log rank",
        "words": sums.with_frequency.rows,
        "sample": [
            {"word": as_text(word), "coefficients": values[:-1][:2], "log_frequency": values[-1]}
            for word, values in sums.points
        ],
    }
    result["directions"] = [
        {
            "removed": i < removed,
            "pearson": float(covariance[i, -1] / scale[i]) if scale[i] > 0 else None,
            "positive": [as_text(word) for _, word in sums.ends[i]],
            "negative": [as_text(word) for _, word in sums.ends[len(directions) + i]],
        }
        for i in range(len(directions))
    ]
    return result

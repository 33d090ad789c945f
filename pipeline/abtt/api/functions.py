"""The functions that `import abtt` offers. Their keywords are the command line's options."""

import os
from typing import Any, Unpack

from abtt import keywords
from abtt.api.embeddings import Embeddings, from_table
from abtt.api.from_zarr import from_zarr
from abtt.api.transform import Transform
from abtt.engine.weights import Weighting
from abtt.formats.zarr.read import is_zarr_object
from abtt.jobs import verify as verifying
from abtt.jobs.config import run_job
from abtt.jobs.run import Job
from abtt.jobs.session import OPENING, open_session
from abtt.keywords import PathLike
from abtt.maths.moments import Moments
from abtt.options import JOBS, METHOD, RESOURCES, Options
from abtt.sources.memory import dimension_order, is_frame, is_keyed_vectors, is_matrix_frame
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import ArraySource
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.table.request import VECTORS_ONLY, Needs, Request


@takes_storage_options
def open(source: Any, **options: Unpack[keywords.Open]) -> Embeddings:
    """Open a table by path, fsspec URL or `hf://OWNER/MODEL`, or a data frame or Zarr object.

    A store opens at once. Any other source is read through once, to check and index its rows;
    text and compressed files are then kept decoded in a temporary folder, under `scratch` if given.
    The result has n words and (n, d) vectors::

        emb = abtt.open("vectors.bin", limit=100_000)
        emb[["king", "queen"]]  # (2, d)
    """
    if is_zarr_object(source):
        known = ("limit", "tensor", "vocab", "keep_zero_rows")
        checked = Options.of(options, known, "abtt.open of a Zarr object")
        return from_zarr(source, SideInputs(checked).request(Needs()))
    with open_session(source, Options.of(options, OPENING, "abtt.open"), fits=False) as session:
        held = source._read_from if isinstance(source, Embeddings) else ()
        return from_table(
            session.table, (Location.parse(source),) if session.source.place else held
        )


@takes_storage_options
def fit(source: Any, components: int | None = None, **options: Unpack[keywords.Fit]) -> Transform:
    """Fit a transform on `Embeddings`, a data frame, an (n, d) array, or a path.

    A list of those is taken as one table that comes in parts. `components` is the paper's D, by
    default round(d / 100) and at least 1. The transform maps d dimensions to K, which is d unless
    `dim` is given. `dtype` becomes its default wherever it is applied.

    A table without words, such as an array, needs a `method`, unless `components`, `dim` or `dtype`
    implies one. It is one of:

    - "abtt", the default for words: subtract the mean, and remove the top D components
    - "abtt-uncentred": the same, but project the vectors before they are centred
    - "pvn": shrink the top D components to the variance of the next
    - "cap": the same, but shrink them to below the next
    - "pca": subtract the mean, and keep the top `dim` components
    - "pca-uncentred": the same, but do not subtract the mean
    - "ppa-pca": abtt, PCA to `dim`, and abtt again
    - "whiten": give every direction the same variance
    - "zipf-whiten": whiten, with rows weighted by word frequency
    - "conceptor": shrink the directions that have a high variance
    - "rotate": spread the variance evenly over `dim` values, for storing as bits
    - "truncate": keep the first `dim` values, for Matryoshka models
    - "none": leave the values as they are

    >>> import numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(1000, 50))
    >>> transform = fit(rows, components=2)
    >>> transform.components.shape, transform.apply(rows).shape
    ((2, 50), (1000, 50))
    """
    known = (*OPENING, *METHOD, "dtype")
    checked = Options.of({**options, "components": components}, known, "abtt.fit")
    request = SideInputs(checked).request(VECTORS_ONLY)
    in_parts = isinstance(source, list | tuple) and source and _is_table(source[0])
    first, *more = (_to_fit_on(part, request) for part in (source if in_parts else [source]))
    with open_session(first, checked, more=more, only_tries=False, needs=VECTORS_ONLY) as session:
        return Transform(session.described(session.affine))


def _is_table(source: Any) -> bool:
    is_named = isinstance(source, str | os.PathLike | Embeddings) or is_frame(source)
    return is_named or is_keyed_vectors(source) or getattr(source, "ndim", 0) == 2


def _to_fit_on(source: Any, request: Request) -> Any:
    if is_keyed_vectors(source):
        source = Embeddings.from_keyed_vectors(source)
    if isinstance(source, Embeddings):
        return source if source._table else ArraySource(source._words, source._array, request)
    if is_matrix_frame(source, request):
        return ArraySource(None, source.iloc[:, dimension_order(source.columns, request)], request)
    is_read = is_frame(source) or isinstance(source, str | os.PathLike)
    return source if is_read else ArraySource(None, source, request)


def moments_of_array(array: Any, weighting: Weighting, options: Options) -> tuple[Moments, int]:
    """The moments of a NumPy or Dask array, and its number of rows."""
    source = ArraySource(None, array, SideInputs(options).request(VECTORS_ONLY))
    with open_session(source, options, fits=False) as session:
        return session.moments(weighting), session.source.rows


@takes_storage_options
def save(embeddings: Any, dest: PathLike, **options: Unpack[keywords.Save]) -> None:
    """Write a table in the format that `dest`'s suffix names, whole or not at all.

    For example::

        abtt.save(transform.apply(emb), "clean.parquet", dtype="float16")
    """
    Job("convert", [embeddings], dest, Options.of(options, JOBS["convert"], "abtt.save")).run()


@takes_storage_options
def convert(source: Any, dest: PathLike, **options: Unpack[keywords.Save]) -> dict[str, Any]:
    """Change a table's format and keep its values, as a job. Returns the run record."""
    checked = Options.of(options, JOBS["convert"], "abtt.convert")
    return Job("convert", [source], dest, checked).run()


@takes_storage_options
def run(
    source: Any = None,
    dest: PathLike | None = None,
    components: int | None = None,
    *,
    config: PathLike | None = None,
    **options: Unpack[keywords.Run],
) -> dict[str, Any]:
    """Open, fit, apply and save, as a job that resumes and is done only once.

    `config` is a job file, whose settings the other arguments replace. `abtt.fit` lists the
    methods. Returns the run record, which `abtt run --json` prints::

        record = abtt.run("vectors.bin", "clean.zarr", components=3, save_transform="t.npz")
    """
    given = {"source": source, "dest": dest, "components": components, **options}
    return run_job("run", config, given, "abtt.run")


@takes_storage_options
def verify(store: PathLike, **options: Unpack[keywords.Everywhere]) -> dict[str, Any]:
    """Check a result's files against their checksums. A fault is an `InputError`."""
    checked = Options.of(options, RESOURCES, "abtt.verify")
    return verifying.verify(Location.parse(store), checked.resources)

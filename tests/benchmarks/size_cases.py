"""Other shapes of the main job. Each case yields rows of work, ours, theirs, and the ratio."""

import shutil

import standins
from bench import DIM, PEER, faster
from measure import measure


def zarr(bench):
    plain = bench.folder / "plain.zarr"
    try:
        with bench.store() as store:
            ours = bench.ours(store, ".zarr")
            measure([*PEER, "default_zarr", store, plain])
        yield faster("Zarr to Zarr", ours, "dask.array", bench.peer("dask_array", plain, ".zarr"))
    finally:
        shutil.rmtree(plain, ignore_errors=True)


def long(bench):
    """As wide as the disk allows, for the source, the output, and their words."""
    bytes_per_row = shutil.disk_usage(bench.folder).free // (10 * bench.rows)
    dim, runs = min(DIM, (bytes_per_row - 90) // 80 * 10), []
    for rows, repeats in ((bench.rows, None), (10 * bench.rows, 1)):
        source = standins.word2vec_binary(bench.folder / "long.bin", rows, dim)
        try:
            runs.append(bench.ours(source, ".bin", repeats=repeats))
        finally:
            source.unlink()
    ratio = f"{runs[1].seconds / runs[0].seconds:.1f}× its time"
    yield f"{10 * bench.rows:,} × {dim}", runs[1], f"{bench.rows:,} × {dim}: {runs[0]}", ratio


def wide(bench):
    rows, dim = bench.rows // 12, 4096
    source = standins.word2vec_binary(bench.folder / "wide.bin", rows, dim)
    try:
        ours, limit = bench.ours(source, ".bin"), bench.peer("limit", source, ".bin", rows, dim)
    finally:
        source.unlink()
    copy, product, _ = map(float, limit.output.split())
    yield (
        f"{rows:,} × {dim:,}",
        ours,
        f"The limit: copy {copy:.1f} s + XᵀX {product:.1f} s",
        f"{ours.seconds / (copy + product):.2f}× its time",
    )

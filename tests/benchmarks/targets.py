"""The main job. Each case yields rows of work, our figures, the other side's, and the ratio."""

import shutil

import standins
from bench import DIM, PEER, faster, glove_slice
from measure import measure


def binary(bench):
    ours, peer = bench.ours(bench.binary, ".bin"), bench.peer("script", bench.binary, ".bin")
    yield faster("Binary to binary", ours, "the script", peer)
    seconds, text = bench.limit(bench.binary, bench.rows, DIM)
    yield "The same", ours, f"the limit: {text}", f"{ours.seconds / seconds:.2f}× its time"
    yield faster("Binary to Zarr", bench.ours(bench.binary, ".zarr"), "the script, to binary", peer)


def gzip(bench):
    source = standins.gzipped(bench.binary)
    ours, peer = bench.ours(source, ".bin"), bench.peer("script", source, ".bin")
    yield faster("Gzipped binary to binary", ours, "the script", peer)


def text(bench):
    source = glove_slice() / "glove.txt"
    ours, peer = bench.ours(source, ".txt"), bench.peer("script", source, ".txt")
    yield faster("The GloVe slice, text to text", ours, "the script", peer)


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
        ours, (seconds, text) = bench.ours(source, ".bin"), bench.limit(source, rows, dim)
    finally:
        source.unlink()
    yield (
        f"{rows:,} × {dim:,}",
        ours,
        f"the limit: {text}",
        f"{ours.seconds / seconds:.2f}× its time",
    )

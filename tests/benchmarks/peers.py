"""What users would run in our place. Each is a process of its own: peers.py NAME ARGUMENTS."""

import os
import shutil
import sys

import numpy as np

COMPONENTS = 3


def script(source, dest):
    """Today's script: gensim and scikit-learn, all in memory."""
    from gensim.models import KeyedVectors
    from sklearn.decomposition import PCA

    binary = not source.endswith(".txt")
    table = KeyedVectors.load_word2vec_format(source, binary=binary, no_header=not binary)
    table.vectors -= table.vectors.mean(axis=0)
    top = PCA(COMPONENTS).fit(table.vectors).components_
    table.vectors -= (table.vectors @ top.T) @ top
    table.save_word2vec_format(dest, binary=binary, write_header=binary)


def dask_array(source, dest):
    """The same steps as plain expressions, with Zarr's default codecs."""
    import dask.array as da

    vectors = da.from_zarr(source)
    centred = vectors - vectors.mean(axis=0, dtype=np.float64).compute().astype(np.float32)
    top = np.linalg.eigh((centred.T @ centred).compute())[1][:, -COMPONENTS:]
    (centred - (centred @ top) @ top.T).rechunk(vectors.chunks).to_zarr(dest)


def default_zarr(store, dest):
    """Not timed: the source for `dask_array`, in the chunks of our store."""
    import dask.array as da

    da.from_zarr(store, component="vectors").to_zarr(dest)


def limit(source, dest, rows, dim):
    """A copy and one float32 XᵀX on all cores. Prints their seconds, and those of a sync."""
    import time

    rows, dim = int(rows), int(dim)
    block = np.random.default_rng(0).standard_normal((max(4 * dim, 32768), dim), np.float32)
    started = time.perf_counter()
    shutil.copyfile(source, dest)
    copied = time.perf_counter()
    os.sync()
    synced = time.perf_counter()
    for start in range(0, rows, len(block)):
        part = block[: rows - start]
        part.T @ part
    print(copied - started, time.perf_counter() - synced, synced - copied)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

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


def streaming(source, dest):
    """Two plain passes over a Parquet file, which keep its columns, and a sync."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    file, step = pq.ParquetFile(source, pre_buffer=False), 8192

    def rows_of(batch):
        return batch["embedding"].flatten().to_numpy().reshape(len(batch), -1)

    count, total, gram = 0, 0.0, 0.0
    for rows in map(rows_of, file.iter_batches(step, columns=["embedding"])):
        count += len(rows)
        total += rows.sum(axis=0).astype(np.float64)
        gram += (rows.T @ rows).astype(np.float64)
    mean = total / count
    top = np.linalg.eigh(gram / count - np.outer(mean, mean))[1][:, -COMPONENTS:]
    mean, top, schema = mean.astype(np.float32), top.astype(np.float32), file.schema_arrow

    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(dest, schema, **plain) as out:
        for batch in file.iter_batches(step):
            rows = rows_of(batch) - mean
            rows -= rows @ top @ top.T
            column = pa.FixedSizeListArray.from_arrays(rows.ravel(), len(mean))
            out.write_batch(batch.set_column(schema.names.index("embedding"), "embedding", column))
    os.fsync(os.open(dest, os.O_RDONLY))


def limit(source, dest, rows, dim):
    """Prints the seconds of a synced copy, and the seconds and processor seconds of one XᵀX."""
    import time

    rows, dim = int(rows), int(dim)
    block = np.random.default_rng(0).standard_normal((max(4 * dim, 32768), dim), np.float32)
    started = time.perf_counter()
    shutil.copyfile(source, dest)
    os.sync()
    copied, used = time.perf_counter(), time.process_time()
    for start in range(0, rows, len(block)):
        part = block[: rows - start]
        part.T @ part
    print(copied - started, time.perf_counter() - copied, time.process_time() - used)


def _save_top(dest, components):
    np.savez(dest, components=components)


def faiss_pca(store, dest):
    """With its default sampling of 1,000 rows a dimension."""
    import faiss
    import zarr

    vectors = zarr.open_array(f"{store}/vectors", mode="r")[:]
    pca = faiss.PCAMatrix(vectors.shape[1], COMPONENTS)
    pca.train(vectors)
    _save_top(dest, faiss.vector_to_array(pca.A).reshape(COMPONENTS, -1))


def dask_ml_pca(store, dest):
    import dask.array as da
    from dask_ml.decomposition import PCA

    vectors = da.from_zarr(store, component="vectors")
    _save_top(dest, PCA(COMPONENTS, random_state=0).fit(vectors).components_)


def incremental_pca(store, dest):
    import zarr
    from sklearn.decomposition import IncrementalPCA

    vectors, pca = zarr.open_array(f"{store}/vectors", mode="r"), IncrementalPCA(COMPONENTS)
    for start in range(0, vectors.shape[0], vectors.chunks[0]):
        pca.partial_fit(vectors[start : start + vectors.chunks[0]])
    _save_top(dest, pca.components_)


def exact_pca(store, dest):
    """Not a contender: two float64 passes, for the others to be compared with."""
    import zarr

    vectors = zarr.open_array(f"{store}/vectors", mode="r")
    starts, step = range(0, vectors.shape[0], vectors.chunks[0]), vectors.chunks[0]
    mean = (
        sum(vectors[i : i + step].sum(axis=0, dtype=np.float64) for i in starts) / vectors.shape[0]
    )
    scatter = sum(c.T @ c for c in (vectors[i : i + step] - mean for i in starts))
    _save_top(dest, np.linalg.eigh(scatter)[1][:, -COMPONENTS:].T)


def gensim_analogies(source, questions, sample):
    """Prints the seconds that all the questions would take, from every nth of them."""
    import tempfile
    import time

    from gensim.models import KeyedVectors

    table = KeyedVectors.load_word2vec_format(source, binary=True)
    table.fill_norms()
    with open(questions) as file:
        lines = [line.lower() for line in file if not line.startswith(":")]
    answerable = [line for line in lines if all(word in table for word in line.split())]

    def seconds(some):
        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines([": sample\n", *some])
            file.flush()
            started = time.perf_counter()
            table.evaluate_word_analogies(file.name, len(table), case_insensitive=False)
            return time.perf_counter() - started

    picked = answerable[:: len(answerable) // int(sample)]
    one = seconds(picked[:1])  # includes gensim's set-up, which must not be multiplied
    print(one + (seconds(picked) - one) * (len(answerable) - 1) / (len(picked) - 1))


def faiss_searches(source, queries):
    """Prints the seconds of the two searches alone, and each one's recall. Query i wants row i."""
    import time

    import faiss

    import abtt

    table, asked = abtt.open(source), np.load(queries)
    seconds, recalls = 0, []
    for view in (np.array, abtt.fit(table, method="abtt").apply):
        index = faiss.IndexFlatIP(table.shape[1])
        for block in table.vectors.to_delayed().ravel():
            faiss.normalize_L2(rows := view(block.compute(scheduler="synchronous")))
            index.add(rows)
        started = time.perf_counter()
        _, found = index.search(view(asked), 100)
        seconds += time.perf_counter() - started
        recalls.append(100 * float((found == np.arange(len(asked))[:, None]).any(axis=1).mean()))
    print([seconds, *recalls])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

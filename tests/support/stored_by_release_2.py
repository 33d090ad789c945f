"""The jobs whose inputs and results are in tests/fixtures/release-2.

`python -m support.stored_by_release_2 FOLDER` made it. The jobs ran on S3, because a file's ETag
outlasts a checkout and its times do not.
"""

import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from support import servers
from support.lakes import documents
from support.releases import Release
from support.tables import make_table, word2vec_binary

# @ stands for the bucket.
JOBS = [
    "convert @/source.bin @/table.zarr --chunk-rows 8",
    "run @/table.zarr @/processed.zarr",
    "run @/source.bin @/out.npy",
    "fit @/source.bin @/plain.npz",
    "fit @/source.bin @/rank.npz --lengths sif",
    "fit @/source.bin @/counts.npz --lengths sif --counts @/counts.txt",
    "run @/model @/new-model --to model",
    "run @/lake @/clean/ --transform @/plain.npz --incremental",
    "run @/lake @/refitted/ --incremental",
    "run @/lake @/versions/ --transform @/plain.npz --incremental --keep-versions 2",
]


def parquet_bytes(table):
    pq.write_table(table, out := pa.BufferOutputStream())
    return out.getvalue().to_pybytes()


def _inputs():
    words, vectors = [b"w%d" % row for row in range(12)], make_table(12, 4)[1]
    tokens = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(12)}, "unk_token": "w0"}
    return {
        "rows.npy": _npy_bytes(vectors),
        "source.bin": word2vec_binary(words, vectors),
        "counts.txt": b"".join(b"w%d %d\n" % (row, row + 1) for row in range(12)),
        "model/config.json": b'{"model_type": "model2vec"}',
        "model/tokenizer.json": json.dumps({"version": "1.0", "model": tokens}).encode(),
        "model/model.safetensors": safetensors.numpy.save({"embeddings": vectors}),
        "lake/day=1/part.parquet": parquet_bytes(documents(vectors[:6], nulls={1})),
        "lake/day=2/part.parquet": parquet_bytes(documents(vectors[6:], 6)),
    }


def _npy_bytes(vectors):
    np.save(out := io.BytesIO(), vectors)
    return out.getvalue()


def _write(folder, scratch):
    release = Release(2, scratch)
    with servers.moto(scratch) as env:
        bucket = servers.Bucket(env)
        jobs = [(scratch, job.replace("@/", bucket.url(""))) for job in JOBS]
        *inputs, second_night = _inputs().items()
        for name, data in inputs:
            bucket.put(name, data)
        release.run([jobs[3], jobs[-1]], env)  # so that there are two versions
        bucket.put(*second_night)
        release.run(jobs, env)
        for name in bucket.names():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(bucket.get(name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        _write(Path(sys.argv[1]), Path(temporary))

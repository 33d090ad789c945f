"""The requests of a job on S3, as a proxy sees them."""

import time

import pyarrow as pa
import pyarrow.parquet as pq

import abtt
from support.servers import storage_options
from support.tables import make_table, word2vec_binary

# Long enough that requests which are sent together overlap, even on a busy machine.
DELAY_SECONDS = 0.1


def requests_of_a_job(
    proxy, bucket, name, rows, dim=12, local_folder=None, delay=0, is_parquet=False, **options
):
    """From word2vec binary or Parquet. Without a local folder, the source is in the bucket too."""
    words, vectors = make_table(rows, dim)
    data = word2vec_binary(words, vectors)
    if is_parquet:
        source, options = local_folder / "in.parquet", options | {"method": "abtt"}
        pq.write_table(pa.table({"word": words, "embedding": list(vectors)}), source)
    elif local_folder:
        (source := local_folder / "in.bin").write_bytes(data)
    else:
        source = bucket.put("in.bin", data)
    proxy.requests, proxy.intercept = [], lambda _: time.sleep(delay)
    abtt.run(source, bucket.url(name), storage_options=storage_options(proxy.env), **options)
    return list(proxy.requests)

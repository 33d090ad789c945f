"""The requests of a job on S3, as a proxy sees them."""

import time

import abtt
from support.servers import storage_options
from support.tables import make_table, word2vec_binary

# Long enough that requests which are sent together overlap, even on a busy machine.
DELAY_SECONDS = 0.1


def requests_of_a_job(proxy, bucket, name, rows, dim=12, local_folder=None, delay=0, **options):
    """From word2vec binary, which is in the bucket too unless it is given a local folder."""
    data = word2vec_binary(*make_table(rows, dim))
    if local_folder:
        (source := local_folder / "in.bin").write_bytes(data)
    else:
        source = bucket.put("in.bin", data)
    proxy.requests, proxy.intercept = [], lambda _: time.sleep(delay)
    abtt.run(source, bucket.url(name), storage_options=storage_options(proxy.env), **options)
    return list(proxy.requests)

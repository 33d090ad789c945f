"""Exact search for `evaluate --queries`, beside faiss's flat index."""

import json
import tempfile
from pathlib import Path

import numpy as np

import abtt
import standins
from bench import ABTT, DIM, PEER

QUERIES = 1000


def retrieval(bench):
    """Each query is a noisy copy of one row, which is its one relevant document."""
    rows = next(standins.rows_like_word2vec(bench.rows, DIM))
    ids = standins.made_up_words(0, len(rows))[:QUERIES]
    noise = np.random.default_rng(1).normal(0, 0.5, (QUERIES, DIM))
    with tempfile.TemporaryDirectory() as folder:
        queries, qrels = Path(folder, "queries.npy"), Path(folder, "qrels")
        abtt.save(abtt.Embeddings(ids, rows[:QUERIES] + noise), queries)
        qrels.write_bytes(b"".join(b"%s 0 %s 1\n" % (each, each) for each in ids))
        source, flags = bench.binary, ("--queries", queries, "--qrels", qrels, "--json")
        ours = bench.time(source, *ABTT, "evaluate", source, *flags, repeats=1)
        peer = bench.time(source, *PEER, "faiss_searches", source, queries, repeats=1)
    seconds, *theirs = json.loads(peer.output)
    recall = json.loads(ours.output)["scores"][1]
    yield (
        f"{QUERIES:,} queries, before and after",
        f"{ours}, recall {recall['before']:.1f} and {recall['after']:.1f}",
        f"faiss: {seconds:.1f} s to search, recall {theirs[0]:.1f} and {theirs[1]:.1f} ({peer})",
        f"{ours.seconds / seconds:.2f}× the time of its searches",
    )

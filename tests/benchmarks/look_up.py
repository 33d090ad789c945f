"""Prints the seconds of two look-ups of 10,000 random words in a store, and then of one word."""

import sys
import time

import numpy as np

import abtt

words, rng = abtt.open(sys.argv[1]).words, np.random.default_rng(0)
first, later = (words.take(rng.integers(len(words), size=10_000)).to_pylist() for _ in range(2))
del words
embeddings = abtt.open(sys.argv[1])
for wanted in (first, later, later[0]):
    started = time.perf_counter()
    embeddings[wanted]
    print(time.perf_counter() - started)

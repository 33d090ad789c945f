"""Mutates sound files of each parser. Each mutant must be read or cleanly refused.

For a longer run than the test's, from tests/: python -m support.fuzz SECONDS_EACH [PARSER ...]
"""

import io
import itertools
import json
import random
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy

from abtt.errors import AbttError
from abtt.evaluation.data.judgements import read_qrels
from abtt.evaluation.data.pairs import read_pairs
from abtt.evaluation.tasks import analogy, categorization
from abtt.formats.detect import open_source
from abtt.formats.side.counts import read_counts
from abtt.formats.side.vocabulary import read_vocabulary
from abtt.jobs.config import read_job
from abtt.publish.dataset import _MANIFESTS
from abtt.publish.file import RECEIPTS
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.storage.system import peak_memory
from abtt.store.manifest import parse_manifest
from abtt.store.npz import load_map
from abtt.store.pointer import POINTERS
from abtt.table.block import BlockSizes
from abtt.table.request import Request

FIXTURES = Path(__file__).parents[1] / "fixtures"
PATTERNS = {
    "binary": ["w2v_*.bin"],
    "text": ["glove_*.txt", "w2v_*.txt", "*.vec"],
    "csv": ["*.csv", "*.tsv"],
    "fasttext": ["fasttext_model.bin"],
    "parquet": ["*.parquet"],
    "arrow": ["*.ipc"],
    "jsonl": ["*.jsonl"],
    "wrapped": ["*.gz", "*.xz", "*.bz2", "*.zip"],
}
SPLICES = [
    *(bytes([byte]) for byte in b' \n\r\t,;"[]\0\xff-.e'),
    *(b"nan", b"99999999999", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\xef\xbb\xbf", b"null"),
]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5, 20])):
        at = rng.randint(0, min(len(data), rng.choice([16, 100, 10**6])))
        length, other = rng.choice([1, 1, 4, 30]), rng.randint(0, len(data))
        splice = rng.choice([rng.choice(SPLICES), rng.randbytes(length), data[other : other + 40]])
        removed = rng.choice([0, len(splice), len(splice), length] * 5 + [len(data)])
        data[at : at + removed] = splice * rng.choice([0, 1, 1, 1, 1, 1, 300])
    return bytes(data)


def _read_table(file):
    reading = open_source(file, Request(), file.parent / "spool")
    for split in reading.splits(BlockSizes(4, 2)):
        for piece in split.parse():
            block = piece.checked().block
            assert block.vectors.shape == (len(block.words), reading.dim)


def _files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(FIXTURES.glob(pattern))]


def _arrays():
    matrix = np.ones((3, 4), "f4")
    np.save(npy := io.BytesIO(), matrix)
    return [npy.getvalue(), safetensors.numpy.save({"a": matrix, "b": matrix[0]})]


def _npz():
    np.savez(npz := io.BytesIO(), vectors=np.ones((3, 40), "f4"), ids=[7, 8, 9])
    return [npz.getvalue()]


def _vocabularies():
    tokenizer = {"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 1, "content": "b"}]}
    np.save(words := io.BytesIO(), ["a", "bc"])
    return [json.dumps(tokenizer).encode(), words.getvalue(), b'["a", "b"]', *COUNTS]


def _by_path(read):
    return lambda file: read(file.path)


COUNTS = [b"the 10\nof 5.5\n", b'0,a\n1,"b"\n', b"a 0\nb 1\n", b"word\tcount\na\t1\nb\t2\n"]
JUDGEMENTS = [b"# by hand\n1 0 d7 1\n1 Q0 d8 0\n", b',doc_id,qid,score\n0,"7",1,2.0\n1,8,1,0\n']
PAIRS = [b"a\tb\t1.5\nc\td\t2\n", b',word1,word2,pos,score\n0,"a",b,N,1\n1,c,d,V,\n2,e,f,N,3\n']
JOB = b'source = "a$$.bin"\ndest = \'b/\'\ncomponents = 2\nmemory_limit = "1GB"\nnormalize = true\n'
# For each parser: what gives its sound files, and what reads one.
PARSERS = {
    **{
        name: (partial(_files, *(f"inputs/{pattern}" for pattern in patterns)), _read_table)
        for name, patterns in PATTERNS.items()
    },
    "arrays": (_arrays, _read_table),
    "mutant.npz": (_npz, _read_table),
    "mutant.fvecs": (partial(_files, "inputs/*.fvecs"), _read_table),
    "vocabularies": (_vocabularies, lambda file: list(read_vocabulary(file).tokens())),
    "counts": (lambda: COUNTS, read_counts),
    "judgements": (lambda: JUDGEMENTS, _by_path(read_qrels)),
    "pairs": (lambda: PAIRS, _by_path(partial(read_pairs, wanted="pairs"))),
    "analogies": (lambda: [b": kin\na b c d\ne,f,g,h\n"], _by_path(analogy.TASK.read)),
    "classes": (lambda: [b"word,class\na,x\nb,x\nc,y\n"], _by_path(categorization.TASK.read)),
    "jobs": (lambda: [JOB], _by_path(partial(read_job, overrides={}))),
    "transforms": (partial(_files, "format-[12]/*.npz"), load_map),
    "store manifests": (
        partial(_files, "format-1/**/manifest.json"),
        lambda file: parse_manifest(file.read_bytes(), file),
    ),
    "data set manifests": (partial(_files, "dataset-1/.*.json"), _MANIFESTS.read),
    "pointers": (partial(_files, "versions-1/**/current.json"), POINTERS.read),
    "receipts": (partial(_files, "release-2/.*.np?.abtt.json"), RECEIPTS.read),
}


def _aborts_in_arrow(data):
    """pyarrow ends the process when asked for such a chunk's metadata, and raises on reading it."""
    try:
        pq.ParquetFile(io.BytesIO(data), thrift_container_size_limit=len(data) + 1).read()
    except Exception as error:
        return "level histogram size mismatch" in str(error)
    return False


def attempt(name, seeds, number, folder):
    """Whether mutant `number` was read. Anything but a clean refusal is raised."""
    rng, file = random.Random(number), Location.parse(Path(folder, name))
    file.path.write_bytes(data := mutated(rng.choice(seeds), rng))
    if name == "parquet" and _aborts_in_arrow(data):
        return False
    read = PARSERS[name][1]
    try:
        with expected_failures(file):
            read(file)
    except AbttError as refusal:
        assert refusal.exit_code == (2 if name == "jobs" else 65), refusal
        return False
    return True


def main(seconds, names):
    for name in names or PARSERS:
        seeds, started, slowest, faults = PARSERS[name][0](), time.monotonic(), 0, set()
        with tempfile.TemporaryDirectory() as folder:
            for number in itertools.count():
                if (now := time.monotonic()) - started > seconds:
                    break
                try:
                    attempt(name, seeds, number, folder)
                except Exception:
                    fault = traceback.format_exc(-2)
                    if (place := fault.splitlines()[1:3][0]) not in faults:
                        print(f"{name}, mutant {number}: {fault}")
                    faults.add(place)
                slowest = max(slowest, time.monotonic() - now)
        print(
            f"{name}: {number:,} mutants, {len(faults)} fault(s), slowest {slowest:.2f} s, "
            f"peak {peak_memory() / 1e6:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main(float(sys.argv[1]), sys.argv[2:])

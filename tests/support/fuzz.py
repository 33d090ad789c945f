"""Mutates sound files of each format. Each mutant must be read or cleanly refused.

For a longer run than the test's, from tests/: python -m support.fuzz SECONDS_EACH [FORMAT ...]
"""

import io
import itertools
import json
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import numpy as np
import safetensors.numpy

from abtt.errors import AbttError
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.files.system import peak_memory
from abtt.formats.detect import open_source
from abtt.formats.side.counts import read_counts
from abtt.formats.side.vocabulary import read_vocabulary
from abtt.options import Options
from abtt.table.block import BlockSizes

INPUTS = Path(__file__).parents[1] / "fixtures/inputs"
PATTERNS = {
    "binary": ["w2v_*.bin"],
    "text": ["glove_*.txt", "w2v_*.txt", "*.vec"],
    "csv": ["*.csv", "*.tsv"],
    "fasttext": ["fasttext_model.bin"],
    "parquet": ["*.parquet"],
    "wrapped": ["*.gz", "*.xz", "*.bz2", "*.zip"],
}
FORMATS = [*PATTERNS, "arrays", "side files"]
SPLICES = [
    *(bytes([byte]) for byte in b' \n\r\t,;"[]\0\xff-.e'),
    *(b"nan", b"99999999999", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"\xef\xbb\xbf", b"null"),
]


def seeds_of(name):
    if name == "arrays":
        np.save(out := io.BytesIO(), matrix := np.ones((3, 4), "f4"))
        return [out.getvalue(), safetensors.numpy.save({"a": matrix, "b": matrix[0]})]
    if name == "side files":
        tokenizer = {"model": {"vocab": {"a": 0}}, "added_tokens": [{"id": 1, "content": "b"}]}
        np.save(words := io.BytesIO(), ["a", "bc"])
        lines = [b'["a", "b"]', b"the 10\nof 5.5\n", b'0,a\n1,"b"\n', b"a 0\nb 1\n"]
        return [json.dumps(tokenizer).encode(), words.getvalue(), *lines]
    paths = sorted(path for pattern in PATTERNS[name] for path in INPUTS.glob(pattern))
    return [path.read_bytes() for path in paths]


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
    reading = open_source(file, Options(), file.parent / "spool")
    for part in reading.parts(BlockSizes(4, 2)):
        for piece in part.parse():
            block = piece.checked().block
            assert block.vectors.shape == (len(block.words), reading.dim)


def attempt(name, seeds, number, folder):
    """Whether mutant `number` was read. Anything but a clean refusal is raised."""
    rng, file = random.Random(number), Location.parse(Path(folder, "mutant"))
    file.path.write_bytes(mutated(rng.choice(seeds), rng))
    read = rng.choice([read_counts, read_vocabulary]) if name == "side files" else _read_table
    try:
        with expected_failures(file):
            read(file)
    except AbttError as refusal:
        assert refusal.exit_code == 65, refusal
        return False
    return True


def main(seconds, names):
    for name in names or FORMATS:
        seeds, started, slowest, faults = seeds_of(name), time.monotonic(), 0, set()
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

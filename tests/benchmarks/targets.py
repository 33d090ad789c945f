"""The speed targets. Each case yields rows of work, target, ours, theirs, and the result."""

import shutil
from statistics import median

import standins
import table_standins
from bench import ABTT, DIM, PEER, glove_slice
from measure import spread

DOCUMENT_DIM, DOCUMENT_PARTS = 384, 20


def _ours(bench, source, dest, *flags):
    return source, [*ABTT, "run", source, f"{bench.out}/{dest}", *flags]


def _peer(bench, name, source, dest, *arguments):
    return source, [*PEER, name, source, bench.out / dest, *arguments]


def _seconds(runs):
    return [run.seconds for run in runs]


def _described(runs):
    return f"{spread(_seconds(runs))}, {max(run.peak_bytes for run in runs) / 1e6:,.0f} MB"


def _verdict(is_met):
    return "met" if is_met else "**missed**"


def _faster(work, ours, name, theirs, least, megabytes=None):
    ratio = median(_seconds(theirs)) / median(_seconds(ours))
    fits = not megabytes or max(run.peak_bytes for run in ours) <= 1e6 * megabytes
    target = f"≥ {least:g}×" + (f", in ≤ {megabytes} MB" if megabytes else "")
    result = f"{ratio:.2f}×: {_verdict(ratio >= least and fits)}"
    return work, target, _described(ours), f"{name}: {_described(theirs)}", result


def binary(bench):
    source = bench.binary
    ours, script, limits = bench.alternate(
        _ours(bench, source, "o.bin"),
        _peer(bench, "script", source, "o.bin"),
        _peer(bench, "limit", source, "copy", bench.rows, DIM),
    )
    yield _faster(f"{bench.rows:,} × {DIM}, binary to binary", ours, "The script", script, 7, 400)
    copies, products, used = zip(*(map(float, run.output.split()) for run in limits), strict=True)
    ratio = median(_seconds(ours)) / (median(copies) + median(products))
    limit = f"The limit: copy {spread(copies)} + XᵀX {spread(products)}"
    yield "The same", "", spread(_seconds(ours)), limit, f"{ratio:.2f}× its time"
    own = [run.processor_seconds for run in ours]
    ratio = median(own) / median(used)
    result = f"{ratio:.2f}× its time: {_verdict(ratio <= 2.4)}"
    yield "The same, processor time", "≤ 2.4×", spread(own), f"XᵀX: {spread(used)}", result


def gzip(bench):
    source = standins.gzipped(bench.binary)
    ours, script = bench.alternate(
        _ours(bench, source, "o.bin"), _peer(bench, "script", source, "o.bin")
    )
    yield _faster("The same, gzipped", ours, "The script", script, 5)


def text(bench):
    source = glove_slice() / "glove.txt"
    ours, script = bench.alternate(
        _ours(bench, source, "o.txt"), _peer(bench, "script", source, "o.txt")
    )
    yield _faster("The GloVe slice, text to text", ours, "The script", script, 22)


def parquet(bench):
    rows, folder = bench.rows // 3, bench.folder / "documents"
    parts, file = folder / "parts", folder / "one.parquet"
    folder.mkdir()
    try:
        table_standins.document_parts(parts, DOCUMENT_PARTS, rows // DOCUMENT_PARTS, DOCUMENT_DIM)
        table_standins.row_groups_of(parts, file)
        one, streaming, many = bench.alternate(
            _ours(bench, file, "o.parquet", "--keep-columns"),
            _peer(bench, "streaming", file, "o.parquet"),
            _ours(bench, parts, "o/"),
        )
    finally:
        shutil.rmtree(folder)
    work = f"{rows:,} × {DOCUMENT_DIM} with id and text, Parquet to Parquet, `--keep-columns`"
    yield _faster(work, one, "Streaming", streaming, 1.6, 600)
    work = f"The same in {DOCUMENT_PARTS} parts, to a data set"
    yield _faster(work, many, "Streaming, one file", streaming, 2)


def delta(bench):
    rows, parts = bench.rows // 3, bench.folder / "documents"
    try:
        table_standins.document_parts(parts, DOCUMENT_PARTS, rows // DOCUMENT_PARTS, DOCUMENT_DIM)
        table, plain = bench.alternate(
            _ours(bench, parts, "o", "--to", "delta"), _ours(bench, parts, "o/")
        )
    finally:
        shutil.rmtree(parts)
    ratio = median(_seconds(table)) / median(_seconds(plain))
    memory, plain_memory = (median(run.peak_bytes for run in runs) for runs in (table, plain))
    is_met = ratio <= 1.15 and memory <= 1.05 * plain_memory
    yield (
        f"{rows:,} × {DOCUMENT_DIM} in {DOCUMENT_PARTS} parts, to a Delta table",
        "≤ 1.15×, in the same memory (within 5%)",
        _described(table),
        f"A data set: {_described(plain)}",
        f"{ratio:.2f}× its time, {memory / plain_memory:.2f}× its memory: {_verdict(is_met)}",
    )

"""The speed targets. Each case yields rows of work, target, ours, theirs, and the result."""

import json
import shutil
from functools import cache
from statistics import median

import cluster_cases
import standins
import table_standins
from bench import ABTT, DIM, PEER, glove_slice, verdict
from measure import lock_sampler, seconds_under_lock, spread

DOCUMENT_DIM, DOCUMENT_PARTS = 384, 20
TEXT_WORK = "The GloVe slice, text to text"


def _job(bench, source, dest, *flags, program=ABTT):
    return source, [*program, "run", source, f"{bench.out}/{dest}", "--json", *flags]


def _peer(bench, name, source, dest, *arguments):
    return source, [*PEER, name, source, bench.out / dest, *arguments]


def _once(bench, contender):
    return bench.alternate(contender, repeats=1)[0]


def _seconds(runs):
    return [run.seconds for run in runs]


def _megabytes(runs):
    return max(run.peak_bytes for run in runs) / 1e6


def _described(runs):
    if not runs[1:]:
        return str(runs[0])
    processor = median(run.processor_seconds for run in runs)
    return f"{spread(_seconds(runs))}, {processor:.1f} s of processor, {_megabytes(runs):,.0f} MB"


def _faster(work, ours, name, theirs):
    ratio = median(_seconds(theirs)) / median(_seconds(ours))
    return work, "", _described(ours), f"{name}: {_described(theirs)}", f"{ratio:.1f}× faster"


def _at_most(work, most, ours, name, theirs):
    ratio = median(_seconds(ours)) / median(_seconds(theirs))
    result = f"{ratio:.2f}× its time: {verdict(ratio <= most)}"
    return work, f"≤ {most:g}×", _described(ours), f"{name}: {_described(theirs)}", result


def _lock_share(bench, *job):
    """It bounds what more cores can give."""
    samples, shares = bench.folder / "samples", []
    for _ in range(bench.repeats):
        [run] = _once(bench, _job(bench, *job, program=[*lock_sampler(samples), *ABTT]))
        if '"finished_at"' not in run.output:  # py-spy does not pass on the exit code
            raise RuntimeError(f"the job failed under py-spy:\n{run.output}")
        shares.append(seconds_under_lock(samples) / run.seconds)
        samples.unlink()
    ours = f"{median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})"
    work = "The same on one core, share of the time under Python's lock"
    return work, "≤ 10%", ours, "", verdict(median(shares) <= 0.1)


def _threads_allowed(bench, least, *job):
    """One real run on that many threads, whatever the cores."""
    [run] = _once(bench, _job(bench, *job, "--threads", 256, "--memory-limit", "600MB"))
    plan = json.loads(run.output)["plan"]
    return (
        "The same, threads that 600 MB allows",
        f"≥ {least}",
        f"{plan['tasks_at_once']}, which peak at {_megabytes([run]):,.0f} MB",
        f"The plan: {plan['memory_bytes'] / 1e6:,.0f} MB",
        verdict(plan["tasks_at_once"] >= least and _megabytes([run]) <= 600),
    )


def _binary_work(bench):
    return f"{bench.rows:,} × {DIM}, binary to binary"


@cache
def _binary_runs(bench):
    source = bench.binary
    return bench.alternate(
        _job(bench, source, "o.bin"),
        _job(bench, source, "o.bin", program=bench.previous),
        _peer(bench, "limit", source, "copy", bench.rows, DIM),
        _job(bench, standins.gzipped(source), "o.bin"),
        _job(bench, standins.gzipped(source), "o.bin", program=bench.previous),
    )


def binary(bench):
    ours, earlier, limits, gzipped, earlier_gzipped = _binary_runs(bench)
    copies, products, _ = zip(*(map(float, run.output.split()) for run in limits), strict=True)
    ratio = median(_seconds(ours)) / (median(copies) + median(products))
    yield (
        _binary_work(bench),
        "≤ 1.5×, in 400 MB",
        _described(ours),
        f"The limit: copy {spread(copies)} + XᵀX {spread(products)}",
        f"{ratio:.2f}× its time: {verdict(ratio <= 1.5 and _megabytes(ours) <= 400)}",
    )
    yield _at_most("The same", 1, ours, "Previous release", earlier)
    yield _lock_share(bench, bench.binary, "o.bin")
    yield _threads_allowed(bench, 16, bench.binary, "o.bin")
    yield _at_most("The same, gzipped", 1.35, gzipped, "The plain file", ours)
    yield _at_most("The same, gzipped", 1, gzipped, "Previous release", earlier_gzipped)


@cache
def _text_runs(bench):
    job = bench, glove_slice() / "glove.txt", "o.txt"
    return bench.alternate(_job(*job), _job(*job, program=bench.previous))


def answers(bench):
    """`inspect` and `report`, each against the job on the same table."""
    for work, most, source, command, *dest in (
        (f"inspect on {bench.rows:,} × {DIM}", 2.5, bench.binary, "inspect"),
        (
            "report on the GloVe slice",
            8,
            glove_slice() / "glove.bin",
            "report",
            bench.out / "r.html",
        ),
    ):
        answer = source, [*ABTT, command, source, *dest, "--json"]
        ours, jobs = bench.alternate(answer, _job(bench, source, "o.bin"))
        yield _at_most(work, most, ours, "run", jobs)


def tuning(bench):
    """`tune` on documents and on words, each against the job on the same table."""

    def against_the_job(work, most, source, flags, *job):
        tune = [*ABTT, "tune", source, *flags, "--output", bench.out / "tuned", "--json"]
        try:
            ours, jobs = bench.alternate((source, tune), _job(bench, source, *job))
        finally:
            source.unlink()
        return _at_most(work, most, ours, "run", jobs)

    rows, parts, file = bench.rows // 3, bench.folder / "parts", bench.folder / "tuning.parquet"
    table_standins.document_parts(parts, DOCUMENT_PARTS, rows // DOCUMENT_PARTS, DOCUMENT_DIM)
    table_standins.row_groups_of(parts, file)
    shutil.rmtree(parts)
    work = f"tune --bytes 48 on {rows:,} × {DOCUMENT_DIM}"
    yield against_the_job(work, 6, file, ("--bytes", 48), "o.parquet", "--method", "abtt")
    work = f"tune on {bench.rows:,} × {DIM}"
    yield against_the_job(work, 4, bench.binary_with_glove(), (), "o.bin")


def text(bench):
    ours, earlier = _text_runs(bench)
    yield _at_most(TEXT_WORK, 1, ours, "Previous release", earlier)
    yield _lock_share(bench, glove_slice() / "glove.txt", "o.txt")
    yield _threads_allowed(bench, 8, glove_slice() / "glove.txt", "o.txt")


def parquet(bench):
    rows, folder = bench.rows // 3, bench.folder / "documents"
    parts, file = folder / "parts", folder / "one.parquet"
    method = "--method", "abtt"
    job = file, "o.parquet", *method
    folder.mkdir()
    try:
        table_standins.document_parts(parts, DOCUMENT_PARTS, rows // DOCUMENT_PARTS, DOCUMENT_DIM)
        table_standins.row_groups_of(parts, file)
        ours, earlier, data_set, delta = bench.alternate(
            _job(bench, *job),
            _job(bench, *job, "--keep-columns", program=bench.previous),
            _job(bench, parts, "o/", *method),
            _job(bench, parts, "o", "--to", "delta", *method),
        )
        work = f"{rows:,} × {DOCUMENT_DIM} with id and text, Parquet to Parquet"
        yield _at_most(work, 1, ours, "Previous release", earlier)
        streaming = _once(bench, _peer(bench, "streaming", file, "o.parquet"))
        yield _faster("The same", ours, "Streaming", streaming)
        yield _lock_share(bench, *job)
        yield _threads_allowed(bench, 8, *job)
    finally:
        shutil.rmtree(folder)
    ratio = median(_seconds(delta)) / median(_seconds(data_set))
    memory, plain_memory = (median(run.peak_bytes for run in runs) for runs in (delta, data_set))
    is_met = ratio <= 1.15 and memory <= 1.05 * plain_memory
    yield (
        f"The same in {DOCUMENT_PARTS} parts, to a Delta table",
        "≤ 1.15×, in the same memory (within 5%)",
        _described(delta),
        f"A data set: {_described(data_set)}",
        f"{ratio:.2f}× its time, {memory / plain_memory:.2f}× its memory: {verdict(is_met)}",
    )


def script(bench):
    """It takes minutes, so it runs once."""
    for work, source, ours in (
        (_binary_work(bench), bench.binary, _binary_runs(bench)[0]),
        (TEXT_WORK, glove_slice() / "glove.txt", _text_runs(bench)[0]),
    ):
        theirs = _once(bench, _peer(bench, "script", source, f"o{source.suffix}"))
        yield _faster(work, ours, "The script", theirs)


def script_and_scaling(bench):
    """The script keeps one core busy, and the lone worker mostly waits, so they share the time."""
    _binary_runs(bench), _text_runs(bench)  # these need the machine to themselves
    yield from cluster_cases.scaling(bench, meanwhile=script(bench))

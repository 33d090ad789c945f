"""The fit alone, scaling over workers, and the commands that evaluate."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.linalg import subspace_angles

from bench import ABTT, DIM, PEER, faster
from measure import measure, spread


def fits(bench):
    """Needs faiss-cpu and dask-ml."""
    with bench.store() as store, tempfile.TemporaryDirectory() as folder:

        def fitted(*command):
            dest = Path(folder, "top.npz")
            dest.unlink(missing_ok=True)
            run = bench.time(store, *command, store, dest, repeats=1)
            return run, np.load(dest)["components"].T.astype(np.float64)

        _, exact = fitted(*PEER, "exact_pca")

        def angle(top):
            return f"{np.degrees(subspace_angles(top, exact).max()):.1e}° off"

        ours, top = fitted(*ABTT, "fit")
        for name in ("faiss_pca", "dask_ml_pca", "incremental_pca"):
            peer, theirs = fitted(*PEER, name)
            work, _, other, ratio = faster("The fit alone, from a store", ours, name, peer)
            yield work, f"{ours}, {angle(top)}", f"{other}, {angle(theirs)}", ratio


def lookups(bench):
    with bench.store() as store:
        script = Path(__file__).with_name("look_up.py")
        [runs] = bench.alternate((store, [sys.executable, script, store]))
    first, later, one = np.float64([run.output.split() for run in runs]).T
    peak = f"{max(run.peak_bytes for run in runs) / 1e6:,.0f} MB"
    yield "10,000 look-ups, with building the index", f"{spread(first)}, {peak}", "", ""
    yield "10,000 more", spread(later), "", ""
    yield "One more", f"{1000 * np.median(one):.1f} ms", "", ""


def _seconds_per_task(count=2000):
    """Tasks that do nothing, sent the way that ingest sends its own."""
    from abtt.engine.monitor import Monitor
    from abtt.engine.plan import Workload
    from abtt.engine.scheduler import open_runner
    from abtt.options.records import ResourceOptions

    with open_runner(Workload(DIM), ResourceOptions(workers=2), Monitor()) as runner:
        runner.map("warm-up", abs, range(8))
        started = time.perf_counter()
        runner.map("nothing", abs, range(count))
        return (time.perf_counter() - started) / count


def workers(bench):
    one, two = (bench.ours(bench.binary, ".zarr", "--workers", n, repeats=1) for n in (1, 2))
    yield faster("Binary to Zarr, two workers", two, "one worker", one)
    stages = [json.loads(run.output)["seconds"] for run in (two, one)]
    busy = [seconds["ingest"] + seconds["write"] for seconds in stages]
    yield (
        "Its two passes alone",
        f"{busy[0]:.1f} s",
        f"{busy[1]:.1f} s",
        f"{busy[1] / busy[0]:.1f}× faster",
    )
    yield "A task that does nothing", f"{1000 * _seconds_per_task():.2f} ms", "", ""


def analyses(bench):
    from abtt.evaluation.data.downloads import fetch

    source = bench.binary_with_glove()

    def ours(command, *flags):
        return bench.time(source, *ABTT, command, source, *flags, "--json", repeats=1)

    try:
        yield "inspect", ours("inspect"), "", ""
        yield "evaluate, all tasks", ours("evaluate"), "", ""
        analogy = ours("evaluate", "--tasks", "analogy")
        peer = measure(
            [*PEER, "gensim_analogies", source, fetch("analogy/questions-words.txt"), 40]
        )
        seconds = float(peer.output)
        other = f"gensim, before only, from a sample of 40: {seconds:,.0f} s"
        yield (
            "Analogies, before and after",
            analogy,
            other,
            f"{seconds / analogy.seconds:.0f}× faster",
        )
    finally:
        source.unlink()

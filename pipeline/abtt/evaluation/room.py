"""The memory that each analysis holds beyond what a job does, for its plan."""

from collections.abc import Callable

from abtt.engine.findings import Sampling
from abtt.engine.plan import Room
from abtt.evaluation.data.items import Dataset
from abtt.evaluation.search import held_bytes
from abtt.evaluation.tasks import task_named
from abtt.evaluation.tune.race import sample_bytes
from abtt.jobs.opening import Opened

_SCAN_BYTES = 30_000_000  # what a task of a scan holds beside its block
_DRAWING_BYTES = 70_000_000  # matplotlib, and its figures
_MOST_LOOKED_UP = 20_000  # rows; the published sets have fewer words
_HITS_OF_ALL_SIZES = 1300  # for each query
_RESCORED_VIEWS = 30
# How many d × d matrices of doubles each holds at its peak, beyond those of one fit.
_SQUARES_TO_INSPECT, _SQUARES_TO_CHECK = 4, 6
_SQUARES_FOR_SIZES, _SQUARES_FOR_DOUBLE_SIZES, _SQUARES_FOR_METHODS = 5, 12, 22
_SAMPLES_TO_CHECK = 9
RoomFor = Callable[[Opened, list[Dataset]], Room]


def _squares(count: int, opened: Opened) -> int:
    return count * 8 * opened.source.dim**2


def to_inspect(opened: Opened) -> Room:
    return Room(_SCAN_BYTES, _squares(_SQUARES_TO_INSPECT, opened))


def to_check(opened: Opened) -> Room:
    """Only a sample of twice as many rows as dimensions is searched for empty directions."""
    dim, rows = opened.source.dim, opened.source.rows
    sample = min(rows, Sampling(dim, rows).sample_rows)
    searching = _squares(_SQUARES_TO_CHECK, opened) if sample >= 2 * dim else 0
    return Room(between_passes=_SAMPLES_TO_CHECK * 4 * dim * sample + searching)


def to_score(opened: Opened, datasets: list[Dataset], tunes: bool = False) -> Room:
    source, options = opened.source, opened.options
    tasks = [(task_named(each.task), each) for each in datasets]
    queries = max(task.queries_in(dataset, source.rows) for task, dataset in tasks)
    tries_sizes = tunes and any(task.has_queries for task, _ in tasks)
    hits = _HITS_OF_ALL_SIZES if tries_sizes else max(task.hits_per_query for task, _ in tasks)
    hits += _RESCORED_VIEWS * (options.scoring.rescore or 0)
    searching = held_bytes(hits * queries) + 3 * 4 * source.dim * queries
    has_words = any(not task.has_queries for task, _ in tasks)
    lexicon = has_words * 4 * source.dim * min(source.rows, _MOST_LOOKED_UP)

    sizes = methods = 0
    if tries_sizes:
        # Bits are also tried at twice the width, where the floats rescore or the type is given.
        doubles = options.scoring.rescore or options.writing.value_type.is_packed
        sizes = _squares(_SQUARES_FOR_DOUBLE_SIZES if doubles else _SQUARES_FOR_SIZES, opened)
        sizes += sample_bytes(source.rows, source.dim)
    if tunes and any(task.measures_quality for task, _ in tasks):
        methods = _squares(_SQUARES_FOR_METHODS, opened)
    return Room(_SCAN_BYTES + lexicon + searching, lexicon + max(sizes, methods))


def to_tune(opened: Opened, datasets: list[Dataset]) -> Room:
    return to_score(opened, datasets, tunes=True)


def to_report(opened: Opened, datasets: list[Dataset]) -> Room:
    scoring = to_tune(opened, datasets)
    all_along = scoring.all_along + _DRAWING_BYTES
    return Room(scoring.in_each_task, all_along, to_check(opened).between_passes)

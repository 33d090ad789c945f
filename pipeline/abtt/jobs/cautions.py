"""A source that has been processed before, and options that can do nothing."""

from contextlib import suppress

from abtt.engine.monitor import Monitor
from abtt.errors import AbttError, InputError
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.options.records import FittingOptions
from abtt.publish.destination import Record
from abtt.sources.source import Source
from abtt.store.npz import transform_id


def own_result(name: str) -> InputError:
    return InputError(
        f"{name} is already the result of this transform, and a second time would change it again",
        "Give the original vectors.",
    )


def _processing_of(source: Source) -> Record:
    """The id and method of the transform that gave its vectors, if its record tells of one."""
    record: Record = {}
    with suppress(AbttError, OSError):  # a receipt that cannot be read is no reason to stop
        record = source.record() or {}
    transform = record.get("transform") or {"method": record.get("method")}
    added = record.get("settings", {}).get("output_column")
    columns = source.reading and source.reading.columns
    # --output-column leaves the original vectors beside the result.
    are_originals = added and columns and columns.vector != (added,)
    return {} if are_originals or transform.get("method") in (None, "none") else transform


def refuse_own_result(source: Source, affine: AffineMap) -> None:
    if _processing_of(source).get("id") == transform_id(affine):
        raise own_result(source.name)


def warn_of_processing_again(source: Source, monitor: Monitor) -> str | None:
    """Gives the method that the source has been through. A conversion is none."""
    if method := _processing_of(source).get("method"):
        monitor.warn(
            f"{source.name} is already a result of abtt, by the method {method}, and is processed "
            "a second time here; to see whether the first time helped, compare the two tables: "
            f"abtt evaluate ORIGINAL --after {source.name}"
        )
    return method


def warn_of_idle_options(fitting: FittingOptions, kept_as: ValueType, monitor: Monitor) -> None:
    for name in ("normalize", "lengths"):
        if getattr(fitting, name) and not kept_as.is_float:
            monitor.warn(
                f"--{name} cannot change a bit of the result: {kept_as.name} keeps no lengths"
            )

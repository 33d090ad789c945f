"""What a run tells about itself: stages, progress and warnings."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

log = logging.getLogger("abtt")

Advance = Callable[[int], None]
Display = Callable[[str, int | None, str], AbstractContextManager[Advance]]
_LOG_EVERY_SECONDS, _QUICK_SECONDS = 10, 2


def pace(done: int, seconds: float, unit: str) -> str:
    """A rate that never rounds to zero."""
    if not done or not seconds:
        return ""
    return f"{done / seconds:,.0f} {unit}/s" if done >= seconds else f"{seconds / done:,.1f} s each"


@contextmanager
def log_lines(
    stage: str, total: int | None, unit: str, quick: float = _QUICK_SECONDS
) -> Iterator[Advance]:
    """Nothing is said of a stage until it has taken `quick` seconds."""
    started = last = time.monotonic()
    done, is_announced = 0, False

    def advance(count: int) -> None:
        nonlocal done, last, is_announced
        done, now = done + count, time.monotonic()
        if not is_announced and (is_announced := now - started >= quick):
            log.info("%s: started", stage, extra={"stage": stage})
        if now - last >= _LOG_EVERY_SECONDS and done:
            last, rate = now, done / (now - started)
            left = f", about {max(0, total - done) / rate:.0f} s left" if total else ""
            line = f"{stage}: {done:,} {unit}, {pace(done, now - started, unit)}{left}"
            log.info("%s", line, extra={"stage": stage, "done": done, "total": total})

    advance(0)
    yield advance
    if (seconds := time.monotonic() - started) >= quick:
        log.info("%s: done in %.1f s", stage, seconds, extra={"stage": stage, "seconds": seconds})


display: ContextVar[Display] = ContextVar("display", default=log_lines)


class Monitor:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.tasks: dict[str, dict[str, int]] = {}
        self.warnings: list[str] = []
        self._notes: set[str] = set()

    @contextmanager
    def stage(self, name: str, total: int | None = None, unit: str = "rows") -> Iterator[Advance]:
        started = time.monotonic()
        with display.get()(name, total, unit) as advance:
            yield advance
        self.seconds[name] = round(self.seconds.get(name, 0) + time.monotonic() - started, 3)

    def count_task(self, stage: str, reused: bool) -> None:
        counts = self.tasks.setdefault(stage, {"done": 0, "reused": 0})
        counts["reused" if reused else "done"] += 1

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            log.info("%s", text)

    def warn(self, text: str) -> None:
        # A job names every column that it leaves out, which covers a reader's note on some of them.
        subject, about_columns, _ = text.partition(" are left out of the vectors")
        if about_columns and any(w.startswith(f"{subject} are left out:") for w in self.warnings):
            return
        if text not in self.warnings:
            self.warnings.append(text)
            log.warning("%s", text)

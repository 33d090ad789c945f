"""Finished work that a later run can trust.

A task's files are not synced as they are written. Its record lists their hashes instead, and a
later run checks them, so that even a power cut costs only the work that it damaged.
"""

import json
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from abtt.files.digest import HashedRange, HashingWriter
from abtt.files.location import Location
from abtt.maths.moments import Moments


@dataclass(frozen=True)
class Done:
    spans: list[HashedRange]
    facts: Any = None  # anything that JSON holds
    reused: bool = False


def checkpointed(folder: Location, name: str, work: Callable[[], Done]) -> Done:
    record = folder / f"{name}.json"
    try:
        saved = json.loads(record.read_bytes())
        done = Done([HashedRange(*span) for span in saved["spans"]], saved["facts"], reused=True)
        if all(span.is_intact(folder) for span in done.spans):
            return done
    except (FileNotFoundError, ValueError, TypeError, LookupError):
        pass
    done = work()
    content = {"spans": [astuple(span) for span in done.spans], "facts": done.facts}
    record.write_bytes(json.dumps(content).encode())
    return done


def write_file(folder: Location, name: str, *buffers: Any) -> HashedRange:
    with (folder / name).create(staging=folder) as file:
        out = HashingWriter(file)
        for buffer in buffers:
            out.write(buffer)
    return out.span(name)


def write_moments(folder: Location, name: str, moments: Moments) -> HashedRange:
    head = np.array([moments.rows, moments.weight, moments.dim], np.float64)
    return write_file(folder, name, head, moments.mean, np.ascontiguousarray(moments.covariance))


def read_moments(folder: Location, span: HashedRange) -> Moments:
    values = span.read(folder).view(np.float64)
    dim = int(values[2])
    mean, covariance = values[3 : 3 + dim].copy(), values[3 + dim :].reshape(dim, dim)
    return Moments(int(values[0]), float(values[1]), mean, covariance)

"""The SQL that puts a choice to work on the user's own table in PostgreSQL."""

import shlex
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from abtt.errors import UsageError
from abtt.export.sql import function_name
from abtt.export.sql_search import statements
from abtt.formats.postgres.read import schema_and_name
from abtt.formats.postgres.server import Server
from abtt.jobs.session import Session
from abtt.maths.affine import AffineMap
from abtt.sources.input import is_path
from abtt.storage.location import Location


def is_database(source: Any) -> bool:
    return isinstance(source, str) and not is_path(source)


def sql_for(source: Any, session: Session, affine: AffineMap, saved: Location) -> dict[str, str]:
    """A file is taken for the dump of a table with the same name and columns."""
    opened, options = session.source, session.options
    table: tuple[str, ...] = (opened.place.name.partition(".")[0] if opened.place else "docs",)
    load = ["psql"]
    if is_database(source):
        table = schema_and_name(server := Server(source), options.reading.table or "")
        load.append(server.name)
    columns = opened.reading.columns if opened.reading else None
    vectors = columns.vector[0] if columns and len(columns.vector) == 1 else "embedding"
    key = (columns and columns.word) or "id"
    name = "small"
    with suppress(UsageError):  # not every file's name can be a function's
        name = function_name(PurePosixPath(saved.name).stem)
    # The new column is named as the function is.
    while columns and name in (key, *columns.vector, *columns.others):
        name += "_2"
    export = ["abtt", "export", str(saved), f"{name}.sql"]
    return {
        "sql_command": f"{shlex.join(export)} && {shlex.join([*load, '-f', f'{name}.sql'])}",
        "sql": str(statements(affine, name, table, vectors, key, options.scoring.rescore)),
    }

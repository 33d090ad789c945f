"""What a job is asked to do. Nothing here changes while it runs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from abtt.errors import UsageError
from abtt.formats.sinks import table_sink, transform_sink
from abtt.jobs.identity import Identity
from abtt.jobs.saved_transform import SavedTransform, require_frozen
from abtt.options import METHOD, Options
from abtt.publish.destination import Destination
from abtt.publish.versions import VersionsDestination
from abtt.publish.workspace import Workspace
from abtt.sources.files import FileInput
from abtt.sources.input import Input, as_input
from abtt.sources.results import transform_file
from abtt.sources.side_inputs import SideInputs
from abtt.sources.source import OpenTable
from abtt.storage.location import Location


def _with_transform_file(options: Options) -> Options:
    """A result may be named in place of the transform that it keeps."""
    if not isinstance(options.fitting.transform, str):
        return options
    named = Location.parse(options.fitting.transform)
    require_frozen(named)
    file = transform_file(named)
    return options if file == named else options.but(transform=file.url)


def _saved_transform(options: Options) -> SavedTransform | None:
    if not options.fitting.save_transform:
        return None
    committing = options.committing
    recurs = committing.overwrite or committing.incremental or bool(committing.keep_versions)
    return SavedTransform(Location.parse(options.fitting.save_transform), recurs)


class Spec:
    def __init__(
        self, command: str, sources: Sequence[Any], dest: str | os.PathLike[str], options: Options
    ) -> None:
        given = SideInputs(_with_transform_file(options))
        sink = (transform_sink if command == "fit" else table_sink)(dest, given.options)
        self.sources = list(map(as_input, sources))
        self.inputs = [source for source in self.sources if isinstance(source, Input)]
        self.files = [source for source in self.sources if isinstance(source, FileInput)]
        if self.files:
            sink = sink.for_source(self.files[0].location)
        if options.committing.incremental and not self.inputs:
            raise UsageError(
                "--incremental follows files, and this table is in memory", "Give a path."
            )
        options = replace(given.options, writing=sink.options)
        self.command, self.sink, self.options = command, sink, options

        # With no use for the moments, the method none is as a transform that is already fitted.
        needs_fit = options.changed((*METHOD, "save_transform", "max_drift")) != {"method": "none"}
        self.copies = command == "run" and not needs_fit
        self.asks_for_fit = command in ("run", "fit") and not (
            options.fitting.transform or self.copies
        )

        own = replace(sink.destination, in_place=options.committing.in_place)
        self.dest: Destination = own
        if count := options.committing.keep_versions:
            self.dest = VersionsDestination(own.location, inner=own, count=count)
        held = (source for source in self.sources if isinstance(source, OpenTable))
        self.read_from = [place for each in held for place in each._read_from]
        origins = [*(each.location for each in self.files), *self.read_from]
        self.workspace = Workspace(own.location, origins)

        self.identity = Identity(command, self.inputs, options)
        is_embeddings = any(isinstance(source, OpenTable) for source in self.sources)
        keeps_digits = command == "convert" and not is_embeddings and "dtype" not in sink.asked
        self.needs = replace(sink.needs, keeps_digits=keeps_digits)
        self.side = SideInputs(options.but(transform=given.transform))
        self.saved = _saved_transform(options)

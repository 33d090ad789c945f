"""Where a recommended setting would be written, and the job that does it."""

import shlex
from dataclasses import dataclass
from itertools import chain, count

from abtt.errors import UsageError
from abtt.evaluation.tune.candidates import RAW, Candidate, Settings
from abtt.evaluation.wording import flags_of
from abtt.formats.sink import Sink
from abtt.formats.sinks import table_sink
from abtt.jobs.session import Session
from abtt.options import PATHS, READING, Options
from abtt.storage.location import Location


@dataclass(frozen=True)
class Target:
    session: Session
    model: Sink | None = None  # if the source is a model that can be written back

    @classmethod
    def of(cls, session: Session, to_format: str | None = None) -> "Target":
        source, reading = session.source, session.options.changed(READING)
        if to_format not in (None, "model", "zarr"):
            raise UsageError(f"tune cannot choose for {to_format}", "Give --to model or --to zarr.")
        if to_format == "zarr" or not (to_format or session.model):
            return cls(session)
        try:
            sink = table_sink("model", Options().but(to_format="model", **reading))
            sink.check(source.reading, None, source.dim)
        except UsageError:
            if to_format:
                raise
            return cls(session)
        return cls(session, sink.for_source(source.place) if source.place else sink)

    def holds(self, candidate: Candidate) -> bool:
        source = self.session.source
        try:
            if self.model and candidate is not RAW:
                self.model.check(source.reading, candidate.view.affine, candidate.width(source.dim))
        except UsageError:
            return False
        return True

    def job(self, name: str, settings: Settings, suffix: str = ".zarr") -> Settings:
        """Sizes and documents go to Parquet, which holds every type and every column."""
        options, reading = self.session.options, self.session.source.reading
        has_columns = self.session.holds == "documents" and reading and reading.columns
        suffix = ".parquet" if "dtype" in settings or has_columns else suffix
        source, file = self.session.source, Location.parse(name + suffix).name
        if source.place and source.place.name == file:
            name += "-small" if "dtype" in settings else "-abtt"  # it could be the source itself
        job: Settings = {"source": source.address or "SOURCE", "dest": name + suffix}
        job |= options.changed((*READING, "fit_rows")) | settings
        if "dtype" in settings:
            job.pop("limit", None)  # a size is chosen on a sample, but is for the whole table
        columns = reading.columns if reading and "dtype" in settings else None
        if columns and (options.scoring.rescore or len(columns.vector) > 1):
            taken = (columns.word, *columns.vector, *columns.others)
            names = chain(["small"], (f"small_{n}" for n in count(2)))
            job["output_column"] = next(each for each in names if each not in taken)
        return job | {key: str(Location.parse(job[key])) for key in PATHS if key in job}

    def model_command(self, name: str, settings: Settings) -> str | None:
        if not self.model or "dtype" in settings:
            return None
        suffix = self.model.suffix.rstrip("/")
        return run_command(self.job(name, settings | {"to_format": "model"}, suffix))


def run_command(job: Settings) -> str:
    flags = flags_of({key: value for key, value in job.items() if key not in ("source", "dest")})
    return shlex.join(["abtt", "run", job["source"], job["dest"], *flags])

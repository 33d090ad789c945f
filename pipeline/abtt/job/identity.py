"""What makes two runs the same job."""

from abtt.errors import redacted_url
from abtt.files.failures import changed
from abtt.files.location import Location
from abtt.formats.folders.pointer import newest
from abtt.formats.models.model import is_hub_model
from abtt.job.record import job_key, key_of
from abtt.job.source import fingerprint, has_changed
from abtt.options import METHOD, RESULT_SETTINGS, SIDE_INPUTS, Options
from abtt.publish.commit import Record


class Identity:
    """A job is its command, its settings, and the content of its inputs."""

    def __init__(self, command: str, places: list[Location], options: Options) -> None:
        paths = filter(None, (getattr(options, key) for key in SIDE_INPUTS))
        self.inputs = places + [newest(Location.parse(path)) for path in paths]
        self.prints = [fingerprint(place) for place in self.inputs]
        self.settings = {
            key: redacted_url(str(value)) if key in SIDE_INPUTS else value
            for key, value in options.changed(RESULT_SETTINGS).items()
        }
        # Side inputs count by their content, and by their role, not by their path.
        self._roles = {key: key in SIDE_INPUTS or value for key, value in self.settings.items()}
        self.command = command
        self.key = job_key(command, self.prints if places else [], self._roles)
        # The transform is compared by its own id, so that a fitted one can be frozen later.
        shaping = set(self._roles) - {*METHOD, "transform"}
        self.recipe = key_of({key: self._roles[key] for key in shaping})

    def made(self, record: Record) -> bool:
        return record.get("job") == self.key or self._did_release_1(record)

    def _did_release_1(self, record: Record) -> bool:
        """Whether it is this job's record, under the key that release 1 gave a folder of parts."""
        earlier = [source.get("fingerprint") or {} for source in record.get("sources", ())]
        if any("parts" in p for p in earlier) or not any("parts" in p for p in self.prints):
            return False
        prints = [fingerprint(place, as_release_1=True) for place in self.inputs]
        return record.get("job") == job_key(self.command, prints, self._roles)

    def refuse_changed_inputs(self) -> None:
        for place, before in zip(self.inputs, self.prints, strict=True):
            if not is_hub_model(place) and has_changed(place, before):
                raise changed(place)

"""A language model's token table, from the Hugging Face hub or a folder."""

import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from abtt.errors import (
    AbttError,
    DeniedError,
    InputError,
    TemporaryError,
    UsageError,
    printable,
    redacted,
)
from abtt.files.address import HUB_MODEL
from abtt.files.location import Location
from abtt.formats.arrays.matrix import RawMatrix, matrix_reading
from abtt.formats.arrays.safetensors import Tensors, pick_tensor
from abtt.formats.models import static
from abtt.formats.reading import Reading
from abtt.formats.side.vocabulary import Vocabulary, read_json, read_vocabulary
from abtt.options import Options
from abtt.table.limits import CHECK_THE_FILE

log = logging.getLogger(__name__)

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt")


def is_hub_model(location: Location) -> bool:
    return location.is_hub_model


def is_model_folder(names: list[str]) -> bool:
    has_weights = _INDEX in names or any(name.endswith(".safetensors") for name in names)
    return has_weights or static.MODULES in names


class _Uncached(TemporaryError):
    """Neither the cache nor the hub can say whether the model has a file."""


@contextmanager
def _hub_failures(model: Location) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.HFValidationError:
        raise UsageError(f"{model} is not a model's name", "Write hf://OWNER/MODEL.") from None
    except Exception as error:
        is_uncached = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, AbttError | errors.EntryNotFoundError) and not is_uncached:
            raise
        # The library falls back on its cache after most refusals, and then blames the network.
        answer = getattr(error.__cause__ if is_uncached else error, "response", None)
        status = getattr(answer, "status_code", None)
        if status in (401, 403, 404):
            raise DeniedError(
                f"the hub has no model {model}, or it is private or gated (HTTP {status})",
                "Check the name. For a private or gated model, set HF_TOKEN to a token that may "
                "read it.",
            ).as_public(reading=True) from None
        if is_uncached:
            trouble = f"answers HTTP {status}" if status else "cannot be reached"
            raise _Uncached(
                f"{model} is not in the local cache, and the hub {trouble}",
                "Check the network and the name, or download the model and give its folder.",
            ) from None
        if isinstance(error, OSError) and error.errno:
            raise
        reason = printable(redacted(str(error)))
        raise TemporaryError(f"could not download {model}: {reason}", "Try again.") from None


class Model:
    """Fetches only the files that are asked for."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._hub = HUB_MODEL.fullmatch(location.url)
        self.is_on_hub = self._hub is not None
        self.inner = ""  # the subfolder with the weights and the tokenizer, once they are found
        self._revision = unquote(self._hub[2]) if self._hub and self._hub[2] else None

    def file(self, name: str) -> Location | None:
        if not self._hub:
            return self.location / name if (self.location / name).exists() else None
        import huggingface_hub as hub

        try:
            with _hub_failures(self.location):
                path = hub.hf_hub_download(self._hub[1], name, revision=self._revision)
        except hub.errors.EntryNotFoundError:
            return None
        except _Uncached:
            # The cache also notes the files that the hub has said are absent.
            noted = hub.try_to_load_from_cache(self._hub[1], name, revision=self._revision)
            if noted is hub._CACHED_NO_EXIST:
                return None
            raise
        # The cache's layout is snapshots/COMMIT/NAME. Later files must be of the same commit.
        self._revision = Path(path).parts[-1 - len(Path(name).parts)]
        return Location.parse(path)

    def version(self) -> str | None:
        """The hub commit."""
        with suppress(_Uncached):
            if self.file("config.json"):
                return self._revision
        self._weights()
        return self._revision

    def _weights(self) -> Location | dict[str, str]:
        """The one weights file, or which shard holds each tensor."""
        try:
            if weights := self.file(_WEIGHTS):
                return weights
        except _Uncached:
            if not self.file(_INDEX):
                raise
        if index := self.file(_INDEX):
            content = read_json(index)
            shards = content.get("weight_map") if isinstance(content, dict) else None
            if not isinstance(shards, dict) or not all(
                isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)
                for name in shards.values()
            ):
                raise InputError(f"{index} does not list the model's shards", CHECK_THE_FILE)
            return shards
        for _, inner in static.modules_of(self)[:1]:
            if weights := self.file(posixpath.join(inner, _WEIGHTS)):
                self.inner = inner
                return weights
        names = [] if self._hub else self.location.children()
        if len(found := [name for name in names if name.endswith(".safetensors")]) == 1:
            return self.location / found[0]
        raise InputError(
            f"{self.location} has no {_WEIGHTS}",
            "Give the path of a .safetensors file. Pickled weights are never loaded.",
        )

    def tensor_names(self) -> list[str]:
        weights = self._weights()
        if isinstance(weights, dict):
            return list(weights)
        return list(Tensors(weights, self.location).shapes())

    def holding(self, tensor: str) -> Tensors:
        weights = self._weights()
        file = self.file(weights[tensor]) if isinstance(weights, dict) else weights
        if file is None or tensor not in (tensors := Tensors(file, self.location)).shapes():
            raise InputError(f"{self.location} lacks a shard that it lists", CHECK_THE_FILE)
        return tensors

    def table(self, wanted: str | None) -> RawMatrix:
        weights = self._weights()
        if not isinstance(weights, dict):
            return Tensors(weights, self.location).table(wanted)
        tensor = pick_tensor(self.location, weights, wanted)
        return self.holding(tensor).table(tensor)

    def as_static(self) -> static.StaticModel | None:
        if isinstance(weights := self._weights(), dict):
            return None
        name = static.table_name(tensors := Tensors(weights, self.location))
        return static.StaticModel(self, tensors.token_rows(None), name) if name else None

    def vocabulary(self) -> Vocabulary:
        for name in _VOCABULARIES:
            if file := self.file(posixpath.join(self.inner, name)):
                return replace(read_vocabulary(file), from_tokenizer=True)
        raise InputError(
            f"{self.location} has none of {', '.join(_VOCABULARIES)}",
            "Supply its tokens with --vocab FILE.",
        )


def read(location: Location, options: Options) -> Reading:
    model = Model(location)
    if location.is_hub_model:
        log.info("fetching %s, unless it is cached", location)
    whole = None if options.tensor else model.as_static()
    matrix = whole.rows if whole else model.table(options.tensor)
    own = Location.parse(options.vocab) if options.vocab else None
    vocabulary = read_vocabulary(own) if own else model.vocabulary()
    shape = (matrix.rows, matrix.dim)
    reading = matrix_reading(str(location), "model", shape, matrix, vocabulary, matrix.file)
    return replace(reading, model=whole, access="private" if model.is_on_hub else reading.access)

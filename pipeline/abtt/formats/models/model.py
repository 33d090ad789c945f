"""A language model's token table, from the Hugging Face hub or a folder."""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import unquote

from abtt.errors import (
    AbttError,
    DeniedError,
    InputError,
    TemporaryError,
    UsageError,
    printable,
    quoted,
    redacted,
    require,
)
from abtt.formats.arrays import safetensors
from abtt.formats.arrays.matrix import matrix_reading
from abtt.formats.arrays.raw import GatheredRows, RawMatrix
from abtt.formats.arrays.safetensors import Tensors, pick_tensor
from abtt.formats.models.kind import Copied, ModelKind, Rewrite, copy_of
from abtt.formats.side.vocabulary import Vocabulary, read_json, read_vocabulary
from abtt.maths.value_types import FLOAT16, FLOAT32, ValueType
from abtt.storage.address import HUB_MODEL
from abtt.storage.location import Location
from abtt.table.limits import CHECK_THE_FILE
from abtt.table.reading import Reading
from abtt.table.request import Request

log = logging.getLogger(__name__)

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER = "tokenizer.json"
_VOCABULARIES = (_TOKENIZER, "vocab.json", "vocab.txt")
MODULES = "modules.json"
_CONFIG = "config.json"
_SETTINGS = (_CONFIG, MODULES, "config_sentence_transformers.json", "README.md")
_OTHER_WEIGHTS = re.compile(r".*\.(onnx|onnx_data|safetensors|bin|pt|h5)|openvino/.*")


def is_model_folder(names: list[str]) -> bool:
    has_weights = _INDEX in names or any(name.endswith(".safetensors") for name in names)
    return has_weights or MODULES in names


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
            if self.file(_CONFIG):
                return self._revision
        self._weights()
        return self._revision

    def modules(self) -> list[tuple[str, str]]:
        """The class and the folder of each layer that sentence-transformers would load."""
        if not (file := self.file(MODULES)):
            return []
        try:
            found = [(m["type"].rpartition(".")[2], m["path"]) for m in read_json(file)]
            if all(re.fullmatch(r"\.?|\w[\w.-]*", path) for _, path in found):
                return [(kind, "" if path == "." else path) for kind, path in found]
        except (TypeError, LookupError, AttributeError):
            pass
        raise InputError(f"{file} does not list the model's modules", CHECK_THE_FILE)

    def trained_layers(self) -> list[str]:
        """Those that make a sentence's vector more than the direction of its tokens' mean."""
        return [kind for kind, _ in self.modules() if kind not in ("StaticEmbedding", "Normalize")]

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
        for _, inner in self.modules()[:1]:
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

    def as_static(self) -> "StaticModel | None":
        """None if the weights hold more than a static model does."""
        if isinstance(weights := self._weights(), dict):
            return None
        names = set((tensors := Tensors(weights, self.location)).shapes())
        if names == {"embedding.weight"} or names - {"weights", "mapping"} == {"embeddings"}:
            [table] = names - {"weights", "mapping"}
            return StaticModel(self, tensors.token_rows(None), table)
        return None

    def vocabulary(self) -> Vocabulary:
        for name in _VOCABULARIES:
            if file := self.file(posixpath.join(self.inner, name)):
                return replace(read_vocabulary(file), from_tokenizer=True)
        raise InputError(
            f"{self.location} has none of {', '.join(_VOCABULARIES)}",
            "Supply its tokens with --vocab FILE.",
        )


@dataclass(frozen=True, eq=False)
class StaticModel(ModelKind):
    """A sentence model of model2vec or sentence-transformers: the mean of the tokens' rows."""

    model: Model
    rows: RawMatrix | GatheredRows
    tensor: str

    title = "a static sentence model"
    value_types = (FLOAT32, FLOAT16)
    averages = "a sentence's vector is the mean of its tokens' rows"

    @cached_property
    def _config(self) -> dict[str, Any]:
        config = read_json(file) if (file := self.model.file(_CONFIG)) else {}
        if not isinstance(config, dict):
            raise InputError(f"{file} does not hold the model's settings", CHECK_THE_FILE)
        return config

    def tokenized(self, sentences: list[str]) -> list[list[bytes]] | None:
        if not (file := self.model.file(posixpath.join(self.model.inner, _TOKENIZER))):
            return None
        library, content = require("tokenizers", "eval"), read_json(file)
        limit = unknown = None
        try:
            tokenizer = library.Tokenizer.from_str(json.dumps(content))
            tokenizer.no_padding()
            if self.tensor == "embeddings":  # model2vec skips unknown tokens, and cuts text twice
                tokenizer.no_truncation()
                name = content["model"].get("unk_token")
                unknown = tokenizer.token_to_id(name) if name else content["model"].get("unk_id")
                if limit := self._config.get("max_length", 512):
                    letters = limit * int(median(map(len, tokenizer.get_vocab())))
                    sentences = [sentence[:letters] for sentence in sentences]
            found = tokenizer.encode_batch(sentences, add_special_tokens=False)
        except Exception as error:  # the library has no class of its own
            reason = f"{file} cannot split sentences ({quoted(str(error))})"
            raise InputError(reason, "Upgrade tokenizers, or leave sts out of --tasks.") from None
        kept = ([n for n in each.ids[:limit] if n != unknown] for each in found)
        return [[tokenizer.id_to_token(n).encode() for n in ids] for ids in kept]

    def rewrite(self, dim: int, values: ValueType) -> Rewrite:
        model, config = self.model, self._config
        if trained := model.trained_layers():
            raise UsageError(
                f"the layer {quoted(trained[0])} of {model.location} depends on its table as it is",
                "Fit on the model's sentence vectors, and add that transform with abtt export.",
            )
        if not model.modules() and self.tensor != "embeddings":
            raise UsageError(
                f"{model.location} has no {MODULES}, so it is not a whole model",
                "Give the folder that sentence-transformers saved.",
            )
        new = self._copy()
        weights = posixpath.join(model.inner, self.rows.file.name)
        if stale := [n for n in new.files if n != weights and _OTHER_WEIGHTS.fullmatch(n)]:
            listed = ", ".join(map(quoted, stale))
            new.warnings.append(f"these files would hold the old rows, and are left out: {listed}")
        for name in stale:
            del new.files[name]
        header = safetensors.header(self.rows.rows, dim, values, self.tensor)
        new.files[weights] = [header, self.rows]
        if (changed := self._settings(config, dim, values.name)) != config:
            new.files[_CONFIG] = [json.dumps(changed, indent=4).encode()]
        if isinstance(self.rows, GatheredRows) and self.rows.rows > self.rows.matrix.rows:
            new.warnings.append(
                f"the {self.rows.rows:,} tokens of {model.location} share "
                f"{self.rows.matrix.rows:,} rows; each now gets its own, so the model grows"
            )
        return new

    @property
    def is_float16(self) -> bool:
        return self.model.table(self.tensor).dtype == "<f2"

    def _copy(self) -> Rewrite:
        if not self.model.location.is_hub_model:
            return copy_of(self.model.location)
        names = (*_SETTINGS, posixpath.join(self.model.inner, _TOKENIZER))
        found = {name: self.model.file(name) for name in names}
        return Rewrite({name: [Copied(f, 0, f.size())] for name, f in found.items() if f})

    def _settings(self, config: dict[str, Any], dim: int, dtype: str) -> dict[str, Any]:
        """model2vec's notes on the table. A weight would scale the map's offset, so none stays."""
        facts = {"embedding_dtype": dtype, "hidden_dim": dim}
        return {k: facts.get(k, v) for k, v in config.items() if k != "vocabulary_quantization"}


def read(location: Location, request: Request) -> Reading:
    model = Model(location)
    if location.is_hub_model:
        log.info("fetching %s, unless it is cached", location)
    whole = None if request.tensor else model.as_static()
    matrix = whole.rows if whole else model.table(request.tensor)
    if isinstance(matrix, RawMatrix):
        matrix = replace(matrix, keeps_digits=request.keeps_digits)
    own = Location.parse(request.vocab) if request.vocab else None
    vocabulary = read_vocabulary(own) if own else model.vocabulary()
    shape = (matrix.rows, matrix.dim)
    reading = matrix_reading(str(location), "model", shape, matrix, vocabulary, matrix.file)
    warnings = reading.warnings
    with suppress(_Uncached, InputError):  # the table can be read without the list of layers
        if not request.tensor and model.trained_layers():
            warnings += (
                f"only the {matrix.dim}-wide token table of {location} is used, not the vectors "
                "that it gives to sentences; to process or score those, encode your texts with "
                "it and give that table",
            )
    access = "private" if location.is_hub_model else reading.access
    return replace(reading, model=whole, access=access, warnings=warnings)

"""Static sentence models of model2vec and sentence-transformers: the mean of the tokens' rows."""

import json
import posixpath
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from abtt.errors import InputError, UsageError, quoted
from abtt.formats.arrays import safetensors
from abtt.formats.arrays.gathered import GatheredRows
from abtt.formats.arrays.matrix import RawMatrix
from abtt.formats.models.kind import Copied, ModelKind, Rewrite, copy_of
from abtt.formats.side.vocabulary import read_json
from abtt.table.limits import CHECK_THE_FILE

if TYPE_CHECKING:
    from abtt.formats.models.model import Model

MODULES = "modules.json"
_CONFIG = "config.json"
_SETTINGS = (_CONFIG, MODULES, "config_sentence_transformers.json", "README.md")
_OTHER_WEIGHTS = re.compile(r".*\.(onnx|onnx_data|safetensors|bin|pt|h5)|openvino/.*")


def modules_of(model: "Model") -> list[tuple[str, str]]:
    """The class and the folder of each layer that sentence-transformers would load."""
    if not (file := model.file(MODULES)):
        return []
    try:
        found = [(m["type"].rpartition(".")[2], m["path"]) for m in read_json(file)]
        if all(re.fullmatch(r"\.?|\w[\w.-]*", path) for _, path in found):
            return [(kind, "" if path == "." else path) for kind, path in found]
    except (TypeError, LookupError, AttributeError):
        pass
    raise InputError(f"{file} does not list the model's modules", CHECK_THE_FILE)


def table_name(tensors: safetensors.Tensors) -> str | None:
    """None for a file that holds more than a static model does."""
    names = set(tensors.shapes())
    if names == {"embedding.weight"}:
        return "embedding.weight"
    return "embeddings" if names - {"weights", "mapping"} == {"embeddings"} else None


@dataclass(frozen=True, eq=False)
class StaticModel(ModelKind):
    model: "Model"
    rows: RawMatrix | GatheredRows
    tensor: str

    title = "a static sentence model"
    dtypes = ("float32", "float16")
    averages = "a sentence's vector is the mean of its tokens' rows"

    def rewrite(self, dim: int, dtype: str) -> Rewrite:
        model, layers = self.model, [kind for kind, _ in modules_of(self.model)]
        config = read_json(file) if (file := model.file(_CONFIG)) else {}
        if not isinstance(config, dict):
            raise InputError(f"{file} does not hold the model's settings", CHECK_THE_FILE)
        if trained := [kind for kind in layers if kind not in ("StaticEmbedding", "Normalize")]:
            raise UsageError(
                f"the layer {quoted(trained[0])} of {model.location} depends on its table as it is",
                "Fit on the model's sentence vectors, and add that transform with abtt export.",
            )
        if not layers and self.tensor != "embeddings":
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
        header = safetensors.header(self.rows.rows, dim, dtype, self.tensor)
        new.files[weights] = [header, self.rows]
        if (changed := self._settings(config, dim, dtype)) != config:
            new.files[_CONFIG] = [json.dumps(changed, indent=4).encode()]
        if isinstance(self.rows, GatheredRows) and self.rows.rows > self.rows.matrix.rows:
            new.warnings.append(
                f"the {self.rows.rows:,} tokens of {model.location} share "
                f"{self.rows.matrix.rows:,} rows; each now gets its own, so the model grows"
            )
        return new

    def _copy(self) -> Rewrite:
        if not self.model.is_on_hub:
            return copy_of(self.model.location)
        names = (*_SETTINGS, posixpath.join(self.model.inner, "tokenizer.json"))
        found = {name: self.model.file(name) for name in names}
        return Rewrite({name: [Copied(f, 0, f.size())] for name, f in found.items() if f})

    def _settings(self, config: dict[str, Any], dim: int, dtype: str) -> dict[str, Any]:
        """model2vec's notes on the table. A weight would scale the map's offset, so none stays."""
        facts = {"embedding_dtype": dtype, "hidden_dim": dim}
        return {k: facts.get(k, v) for k, v in config.items() if k != "vocabulary_quantization"}

"""A sentence-transformers model with the transform appended as a layer."""

import posixpath
from dataclasses import replace
from typing import Any

from abtt.errors import InputError, UsageError, printable, redacted, require
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.formats.models.model import MODULES, Model
from abtt.formats.side.vocabulary import read_json
from abtt.job.plain_form import plain_form
from abtt.maths.affine import AffineMap
from abtt.passes.monitor import Monitor
from abtt.publish.commit import publish
from abtt.publish.destination import Destination, Result
from abtt.publish.workspace import Workspace

_WEIGHTLESS = (".Pooling", ".Normalize")
_SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")


class _ExportedModel(Destination):
    """An export is no job: it has no record or manifest, and is always written again."""

    kind = "a sentence-transformers model"

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        names = self.location.children()
        return not names or MODULES in names


def _check_layers(model: Model) -> None:
    """The library would fall back on a pickle for any layer that has no safetensors."""
    listing = model.file(MODULES)
    modules = listing and read_json(listing)
    if not isinstance(modules, list) or not all(isinstance(each, dict) for each in modules):
        raise InputError(
            f"{model.location} is not a sentence-transformers model: no {MODULES} lists layers",
            "Give a folder that SentenceTransformer.save wrote, or hf://OWNER/MODEL.",
        )
    if any(str(module.get("type")).endswith(("Router", "Asym")) for module in modules):
        raise InputError(
            f"{model.location} has a router, whose layers differ from one kind of text to another",
            "Export to .onnx, and run that on the model's output.",
        )
    weighted = (each for each in modules if not str(each.get("type")).endswith(_WEIGHTLESS))
    for folder in (str(module.get("path", "")) for module in weighted):
        safe, pickled = (
            (model.file(posixpath.join(folder, name)) for name in names)
            for names in (_SAFE_WEIGHTS, _PICKLED_WEIGHTS)
        )
        if not any(safe) and any(pickled):
            raise InputError(
                f"{model.location / folder} has its weights only as a pickle, which could run "
                "code when loaded",
                "If you trust the model, load it and save it again, which writes safetensors.",
            )


def _load(location: Location) -> Any:
    if not (location.is_local or location.is_hub_model):
        raise UsageError(f"{location} cannot be a model", "Give a folder, or hf://OWNER/MODEL.")
    with expected_failures(location, reading=True):
        _check_layers(model := Model(location))
        name, commit = location.url, None
        if location.is_hub_model:
            name, commit = name.removeprefix("hf://").partition("@")[0], model.version()
    library = require("sentence_transformers", "export")
    try:
        return library.SentenceTransformer(
            name, device="cpu", revision=commit, model_kwargs={"use_safetensors": True}
        )
    except Exception as error:  # each kind of layer fails in its own way
        raise InputError(
            f"sentence-transformers cannot load {location}: {printable(redacted(str(error)))}",
            "Check that the model is whole. One that needs its own code is never run.",
        ) from None


def _with_map(location: Location, affine: AffineMap, monitor: Monitor) -> Any:
    matrix, bias = plain_form(replace(affine, normalize=False), "a sentence-transformers layer")
    model = _load(location).float()
    import torch
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize

    if model.truncate_dim:
        raise UsageError(
            f"{location} cuts its vectors short after its last layer",
            "Save it without truncate_dim, and reduce the dimensions with --dim.",
        )
    if (dim := len(model.encode("a", show_progress_bar=False))) != affine.dim:
        raise InputError(
            f"the transform takes {affine.dim} dimensions, and {location} gives {dim}",
            "Fit the transform on sentences that this model encoded.",
        )
    if isinstance(model[-1], Normalize) and not affine.normalize:
        monitor.warn(
            f"{location} gives vectors of length 1, and the new model does not; compare them by "
            "cosine, or fit with --normalize"
        )
    layer = Dense(affine.dim, affine.output_dim, activation_function=torch.nn.Identity())
    layer.linear.load_state_dict({"weight": torch.tensor(matrix.T), "bias": torch.tensor(bias)})
    model.append(layer)
    if affine.normalize:
        model.append(Normalize())
    return model


def write_sentence_model(
    affine: AffineMap, model: Location, dest: Location, overwrite: bool, monitor: Monitor
) -> None:
    if not dest.is_local:
        raise UsageError(f"a model cannot be written to {dest}", "Give a folder on this machine.")
    folder = _ExportedModel(dest)
    workspace = Workspace(folder.location)
    with expected_failures(dest):
        folder.refuse_harm_to([model])
        with workspace.held(resumable=False):
            folder.refuse_unless_free(overwrite, workspace)
            staged = workspace.folder_for("export") / "model"
            staged.remove()
            _with_map(model, affine, monitor).save(staged.url, create_model_card=False)
            publish(folder, Result(staged, {}), workspace)

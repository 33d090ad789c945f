"""`abtt export --model`, loaded by sentence-transformers itself."""

import importlib.util
import json

import numpy as np
import pytest

import abtt
from abtt.export.export import export
from abtt.storage.location import Location
from support.needs import need

need(importlib.util.find_spec("sentence_transformers"), "install the export extra")
# The import alone takes seconds.
pytestmark = [pytest.mark.exhaustive, pytest.mark.xdist_group("torch")]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The wing stalls at a high angle.", "Bread needs time to rise.", ""]


def load(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(name), device="cpu")


def fitted(folder, width=384, **options):
    rows = np.random.default_rng(0).normal(0.02, 0.05, (500, width)).astype(np.float32)
    transform = abtt.fit(rows, **{"method": "abtt"} | options)
    transform.save(folder / "t.npz", overwrite=True)
    return transform


def append(folder, model, out, overwrite=False, dtype=None):
    places = map(Location.parse, (folder / "t.npz", folder / out, model))
    return export(*places, overwrite, dtype)


def test_a_sentence_is_the_map_of_its_old_encoding(hub, tmp_path):
    name = hub(MINILM)
    before = load(MINILM).encode(SENTENCES)
    first = fitted(tmp_path)
    lengths, servers = append(tmp_path, name, "once")["warnings"]
    assert "length 1" in lengths and "skip the Normalize layer" in servers
    once = load(tmp_path / "once").encode(SENTENCES)
    np.testing.assert_allclose(once, first.apply(before), rtol=0, atol=1e-5)

    second = fitted(tmp_path, method="rotate", dim=400, normalize=True)
    with pytest.raises(abtt.DestinationExistsError, match="source"):
        append(tmp_path, tmp_path / "once", "once", overwrite=True)
    (tmp_path / "twice").mkdir()
    (tmp_path / "twice/modules.json").write_text("[]")
    with pytest.raises(abtt.DestinationExistsError):
        append(tmp_path, tmp_path / "once", "twice")
    assert append(tmp_path, tmp_path / "once", "twice", overwrite=True)["warnings"] == [servers]
    twice = load(tmp_path / "twice").encode(SENTENCES)
    np.testing.assert_allclose(twice, second.apply(once), rtol=0, atol=1e-5)
    assert not list(tmp_path.rglob("*.bin"))

    fitted(tmp_path, width=12)
    with pytest.raises(abtt.InputError, match=r"takes 12 dimensions, and .* gives"):
        append(tmp_path, tmp_path / "once", "narrow")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["once", "t.npz", "twice"]


def tiny(folder, pooling="mean", normalizes=False):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer, set_seed

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(SENTENCES).lower().split()]
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder / "bert")
    set_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder / "bert")
    layers = [Transformer(str(folder / "bert"), max_seq_length=6), Pooling(24, pooling)]
    model = SentenceTransformer(modules=layers + [Normalize()] * normalizes, device="cpu")
    model.save(str(folder / "model"), create_model_card=False)
    return model


def served(folder):
    """What the source of text-embeddings-inference and of vLLM says that they would compute."""
    from safetensors.numpy import load_file
    from transformers import AutoModel, AutoTokenizer

    def read(name):
        return json.loads((folder / name).read_text())

    limit = read("sentence_bert_config.json")["max_seq_length"]
    tokens = AutoTokenizer.from_pretrained(folder)(
        SENTENCES[:1], truncation=True, max_length=limit, return_tensors="pt"
    )
    rows = AutoModel.from_pretrained(folder)(**tokens).last_hidden_state[0].detach().numpy()
    for module in read("modules.json"):
        if module["type"] == "sentence_transformers.models.Pooling":
            way = next(k for k, on in read(f"{module['path']}/config.json").items() if on is True)
            rows = {"pooling_mode_cls_token": rows[0], "pooling_mode_mean_tokens": rows.mean(0)}[
                way
            ]
        if module["type"] == "sentence_transformers.models.Dense":
            layer = load_file(folder / module["path"] / "model.safetensors")
            rows = layer["linear.weight"] @ rows + layer["linear.bias"]
    return rows / np.linalg.norm(rows)


@pytest.mark.parametrize(
    ("pooling", "normalizes", "method", "is_followed"),
    [
        ("mean", False, "pca", True),
        ("cls", True, "pca-uncentred", True),
        ("mean", True, "pca", False),
    ],
)
def test_servers_follow_the_layout_unless_a_warning_says_otherwise(
    tmp_path, pooling, normalizes, method, is_followed
):
    before = tiny(tmp_path, pooling, normalizes).encode(SENTENCES)
    expected = fitted(tmp_path, 24, method=method, dim=6, normalize=True).apply(before)
    warnings = append(tmp_path, tmp_path / "model", "out")["warnings"]
    np.testing.assert_allclose(load(tmp_path / "out").encode(SENTENCES), expected, atol=1e-5)
    assert np.allclose(served(tmp_path / "out"), expected[0], atol=1e-5) == is_followed
    assert ["vLLM" in warning for warning in warnings] == [True] * (not is_followed)
    files = (file for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert len({file.stat().st_mode for file in files}) == 1


@pytest.mark.parametrize("fit_rows", [None, 12])
def test_a_transform_of_the_token_table_is_refused(tmp_path, fit_rows):
    tiny(tmp_path)
    abtt.fit(tmp_path / "model", 1, fit_rows=fit_rows).save(tmp_path / "t.npz")
    with pytest.raises(abtt.InputError, match="fitted on the token table"):
        append(tmp_path, tmp_path / "model", "out")


def test_a_float16_model_keeps_its_type_on_request(tmp_path):
    model = tiny(tmp_path).half()
    model.save(str(tmp_path / "half"), create_model_card=False)
    expected = fitted(tmp_path, 24).apply(model.float().encode(SENTENCES))
    [warning] = append(tmp_path, tmp_path / "half", "wide")["warnings"]
    assert "--dtype float16" in warning
    assert not append(tmp_path, tmp_path / "half", "asked", dtype="float32")["warnings"]
    assert not append(tmp_path, tmp_path / "half", "out", dtype="float16")["warnings"]
    assert {str(weights.dtype) for weights in load(tmp_path / "out").parameters()} == {
        "torch.float16"
    }
    np.testing.assert_allclose(load(tmp_path / "out").encode(SENTENCES), expected, atol=0.01)
    with pytest.raises(abtt.UsageError, match="only a model can be in float16"):
        append(tmp_path, tmp_path / "half", "bits", dtype="bit")


def test_pickles_and_other_folders_are_refused(tmp_path):
    fitted(tmp_path, width=12)
    (tmp_path / "model/1_Dense").mkdir(parents=True)
    with pytest.raises(abtt.InputError, match="not a sentence-transformers model"):
        append(tmp_path, tmp_path / "model", "out")
    (tmp_path / "model/modules.json").write_text('[{"path": ""}, {"path": "1_Dense"}]')
    (tmp_path / "model/1_Dense/pytorch_model.bin").write_bytes(b"never read")
    with pytest.raises(abtt.InputError, match="1_Dense has its weights only as a pickle"):
        append(tmp_path, tmp_path / "model", "out")
    assert not (tmp_path / "out").exists()

    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/thesis.txt").write_text("mine")
    with pytest.raises(abtt.DestinationExistsError, match="is a folder that is not"):
        append(tmp_path, tmp_path / "model", "notes", overwrite=True)

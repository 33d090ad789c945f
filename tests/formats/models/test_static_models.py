import json
from importlib.util import find_spec

import numpy as np
import pytest
from model2vec import StaticModel
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import abtt
from support.models import all_but_the_top, contents
from support.needs import need

TOKENS = ["[UNK]", *(f"w{n}" for n in range(39))]
SENTENCES = ["w1 w2 w3", "w7", "w30 w30 w4 w18"]
RANDOM = np.random.default_rng(0)
TABLE = np.float32(2 + RANDOM.normal(size=(40, 6)) * np.arange(1, 7))
WEIGHTS, MAPPING = RANDOM.uniform(0.1, 1, 40), RANDOM.integers(0, 15, 40)


def tokenizer():
    made = Tokenizer(models.WordLevel({t: n for n, t in enumerate(TOKENS)}, unk_token="[UNK]"))
    made.pre_tokenizer = pre_tokenizers.Whitespace()
    return made


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("table", "extras"),
    [
        (TABLE, {}),
        (TABLE, {"weights": WEIGHTS, "normalize": True}),
        (TABLE[:15], {"weights": WEIGHTS, "token_mapping": MAPPING}),
        (TABLE, {"token_mapping": RANDOM.permutation(40).astype(np.int32)}),
    ],
)
def test_model2vec_encodes_the_map_of_its_old_encoding(tmp_path, table, extras):
    source, dest = tmp_path / "model", tmp_path / "clean"
    StaticModel(table, tokenizer(), **extras).save_pretrained(source)
    rows = table[extras.get("token_mapping", slice(None))] * np.c_[extras.get("weights", [1])]
    np.testing.assert_allclose(abtt.open(source).vectors.compute(), rows, rtol=1e-6)
    np.testing.assert_allclose(abtt.open(source / "model.safetensors")["5"], rows[5], rtol=1e-6)

    abtt.run(source, dest, 2, to_format="model", chunk_rows=4)
    old = StaticModel.from_pretrained(source, normalize=False).encode(SENTENCES)
    expected = all_but_the_top(rows, 2)(old)
    expected = unit(expected) if extras.get("normalize") else expected
    encoded = StaticModel.from_pretrained(dest).encode(SENTENCES)
    np.testing.assert_allclose(encoded, expected, atol=1e-4)
    assert contents(dest).keys() == contents(source).keys()


def test_a_smaller_model_leaves_out_stale_copies_of_its_weights(tmp_path):
    source, dest = tmp_path / "model", tmp_path / "small"
    StaticModel(TABLE, tokenizer()).save_pretrained(source)
    (source / "model.onnx").write_bytes(b"the old rows")
    narrow = {"method": "pca", "dim": 3}
    [warning] = abtt.run(source, dest, to_format="model", dtype="float16", **narrow)["warnings"]
    assert "model.onnx" in warning and not (dest / "model.onnx").exists()
    old, new = (StaticModel.from_pretrained(folder) for folder in (source, dest))
    expected = abtt.fit(TABLE, **narrow).apply(old.encode(SENTENCES))
    np.testing.assert_allclose(new.encode(SENTENCES), expected, atol=0.02)
    assert new.embedding_dtype == new.config["embedding_dtype"] == "float16"


@pytest.mark.parametrize("extra", [{"mapping": np.array([0, 40])}, {"weights": np.ones(39)}])
def test_a_mapping_or_weights_that_do_not_fit_are_refused(tmp_path, extra):
    save_file({"embeddings": TABLE, **extra}, tmp_path / "model.safetensors")
    with pytest.raises(abtt.InputError, match="do not fit"):
        abtt.open(tmp_path)


@pytest.mark.xdist_group("torch")  # the import alone takes seconds
@pytest.mark.parametrize("inner", ["", "0_StaticEmbedding"])
def test_sentence_transformers_encodes_the_map_of_its_old_encoding(tmp_path, inner):
    need(find_spec("sentence_transformers"), "install the export extra")
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, StaticEmbedding

    source, dest, layer = (
        tmp_path / "model",
        tmp_path / "clean",
        StaticEmbedding(tokenizer(), TABLE),
    )
    old = SentenceTransformer(modules=[layer], device="cpu").encode(SENTENCES)
    layer.save_in_root = not inner
    SentenceTransformer(modules=[layer, Normalize()], device="cpu").save(
        str(source), create_model_card=False
    )
    assert (source / inner / "model.safetensors").exists()
    np.testing.assert_array_equal(abtt.open(source)["w3"], TABLE[4])

    abtt.run(source, dest, 2, to_format="model")
    encoded = SentenceTransformer(str(dest), device="cpu").encode(SENTENCES)
    np.testing.assert_allclose(encoded, unit(all_but_the_top(TABLE, 2)(old)), atol=1e-4)
    with pytest.raises(abtt.UsageError, match="normalize=True"):
        abtt.run(source, tmp_path / "other", to_format="model", normalize=True)

    modules = json.loads((source / "modules.json").read_text())
    modules[1]["type"] = "sentence_transformers.models.Dense"
    (source / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(abtt.UsageError, match=r"Dense(.|\n)*abtt export"):
        abtt.run(source, tmp_path / "other", to_format="model")


def test_a_transformers_token_table_is_not_written_back(tmp_path):
    (source := tmp_path / "bert").mkdir()
    tensors = {"embeddings.word_embeddings.weight": TABLE, "pooler.dense.weight": TABLE[:6]}
    save_file(tensors, source / "model.safetensors")
    tokenizer().save(str(source / "tokenizer.json"))
    with pytest.raises(abtt.UsageError, match=r"not written back(.|\n)*abtt export"):
        abtt.run(source, tmp_path / "clean", to_format="model")


def test_a_static_model_on_the_hub_becomes_a_folder(tmp_path, monkeypatch):
    import huggingface_hub

    snapshot, dest = tmp_path / "snapshots" / ("a" * 40), tmp_path / "clean"
    StaticModel(TABLE, tokenizer(), weights=WEIGHTS).save_pretrained(snapshot)

    def download(model, name, revision):
        if not (snapshot / name).exists():
            raise huggingface_hub.errors.EntryNotFoundError(name)
        return str(snapshot / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    abtt.run("hf://owner/static", dest, 1, to_format="model")
    old, new = (StaticModel.from_pretrained(at).encode(SENTENCES) for at in (snapshot, dest))
    np.testing.assert_allclose(new, all_but_the_top(TABLE * WEIGHTS[:, None], 1)(old), atol=1e-4)
    assert contents(dest).keys() == contents(snapshot).keys()


@pytest.mark.parametrize("dtype", [None, "float16", "float32"])
def test_a_float16_model_is_widened_only_with_a_word_on_how_to_keep_it(tmp_path, dtype):
    StaticModel(np.float16(TABLE), tokenizer()).save_pretrained(tmp_path / "model")
    record = abtt.run(tmp_path / "model", tmp_path / "clean", 1, to_format="model", dtype=dtype)
    assert StaticModel.from_pretrained(tmp_path / "clean").embedding_dtype == (dtype or "float32")
    assert ["--dtype float16" in warning for warning in record["warnings"]] == [True] * (not dtype)

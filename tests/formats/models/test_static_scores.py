"""A static model's sentences are scored as its own library encodes them."""

import json
from importlib.util import find_spec

import numpy as np
import pytest
from model2vec import StaticModel
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

import abtt
from support.needs import need

STEMS = ["wing", "stall", "lift", "drag", "flow", "jet"]
WORDS = [*STEMS, *(f"{stem}s" for stem in STEMS), "Winging", "#jet", "!", "☃", "flow,"]
RANDOM = np.random.default_rng(0)
LEFT, RIGHT = (
    [" ".join(["jet", *RANDOM.choice(WORDS, RANDOM.integers(1, 9))]) for _ in range(60)]
    for _ in range(2)
)
GOLD = RANDOM.uniform(0, 5, 60)


def word_pieces():
    tokens = ["[UNK]", "[CLS]", "[SEP]", *STEMS, "##s", "##ing", "#", "!", ","]
    made = Tokenizer(models.WordPiece({t: n for n, t in enumerate(tokens)}, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    made.enable_padding(pad_id=1, pad_token="[CLS]")
    return made


def sentence_pieces():
    tokens = ["▁", "<unk>", *(f"▁{stem}" for stem in STEMS), "s", "ing", "#", "!"]
    made = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=1))
    made.pre_tokenizer = pre_tokenizers.Metaspace()
    return made


def rows_for(tokenizer):
    return np.float32(1 + np.random.default_rng(1).normal(size=(tokenizer.get_vocab_size(), 8)))


def check_scores(folder, load):
    """Before, of the model itself; after, of the model that `run` writes."""
    pairs = folder / "pairs.tsv"
    lines = (f"{a}\t{b}\t{gold}\n" for a, b, gold in zip(LEFT, RIGHT, GOLD, strict=True))
    pairs.write_text("".join(lines), encoding="utf-8")
    result = abtt.evaluate(folder / "before", files={"sts": pairs}, components=2)
    abtt.run(folder / "before", folder / "after", 2, to_format="model")
    for when in ("before", "after"):
        left, right = map(load(str(folder / when)).encode, (LEFT, RIGHT))
        lengths = np.linalg.norm(left, axis=1) * np.linalg.norm(right, axis=1)
        expected = 100 * np.corrcoef((left * right).sum(axis=1) / lengths, GOLD)[0, 1]
        assert result["scores"][0][when] == pytest.approx(expected, abs=1e-3)
    assert not [warning for warning in result["warnings"] if "token table" in warning]


@pytest.mark.parametrize(
    ("tokenizer", "extras"),
    [
        (word_pieces, {"weights": RANDOM.uniform(0.1, 1, 14), "normalize": True}),
        (word_pieces, {"max_length": 4}),
        (sentence_pieces, {"max_length": None}),
    ],
)
def test_the_scores_are_those_of_model2vec(tmp_path, tokenizer, extras):
    StaticModel(rows_for(tokenizer()), tokenizer(), **extras).save_pretrained(tmp_path / "before")
    check_scores(tmp_path, StaticModel.from_pretrained)


@pytest.mark.exhaustive
@pytest.mark.xdist_group("torch")  # the import alone takes seconds
def test_the_scores_are_those_of_sentence_transformers(tmp_path):
    need(find_spec("sentence_transformers"), "install the export extra")
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    layer = StaticEmbedding(word_pieces(), rows_for(word_pieces()))
    model = SentenceTransformer(modules=[layer], device="cpu")
    model.save(str(tmp_path / "before"), create_model_card=False)
    check_scores(tmp_path, SentenceTransformer)


def test_further_layers_and_a_broken_tokenizer_are_told_of(tmp_path):
    StaticModel(rows_for(word_pieces()), word_pieces()).save_pretrained(model := tmp_path / "model")
    (pairs := tmp_path / "pairs.tsv").write_text("jet\tlift\t1\njets\tdrag\t2\nwing\tflow\t3\n")
    modules = json.loads((model / "modules.json").read_text())
    modules.append({"path": "1_Dense", "type": "sentence_transformers.models.Dense"})
    (model / "modules.json").write_text(json.dumps(modules))
    warnings = abtt.evaluate(model, files={"sts": pairs})["warnings"]
    assert "only the 8-wide token table" in warnings[0]

    content = json.loads((model / "tokenizer.json").read_text())
    (model / "tokenizer.json").write_text(json.dumps(content | {"normalizer": {"type": "New"}}))
    with pytest.raises(abtt.InputError, match="cannot split sentences"):
        abtt.evaluate(model, files={"sts": pairs})

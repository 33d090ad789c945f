"""A model's signature names other models' rows, and never its own."""

import numpy as np
import pytest

from abtt.maths.moments import moments_of
from abtt.maths.signature import Signature
from support.layer_norm import REAL_MODELS, embedded, real

STORED = {
    "float16": lambda rows: rows.astype(np.float16),
    "bfloat16": lambda rows: (rows.view(np.uint32) & 0xFFFF0000).view(np.float32),
    "three decimals": lambda rows: rows.round(3),
    "four decimals": lambda rows: rows.round(4),
    "int8": lambda rows: np.round(127 * rows / np.abs(rows).max(axis=1, keepdims=True)),
    "unit": lambda rows: rows / np.linalg.norm(rows, axis=1, keepdims=True),
}


@pytest.mark.parametrize("unit", [True, False])
def test_a_layer_norm_is_told_from_another_however_its_rows_are_stored(unit):
    signature = Signature.of(moments_of(embedded(1, 600, unit=unit)))
    assert len(signature.directions) == 1
    for name, stored in STORED.items():
        assert not signature.strangers(stored(embedded(1, 500, 1, unit))).any(), name
    assert signature.strangers(embedded(2, 500, unit=unit)).mean() > 0.7


@pytest.mark.parametrize("model", REAL_MODELS)
def test_a_real_model_has_no_strangers_in_its_own_rows(data, model):
    topics = real(data, model)
    bank, others = topics["bank"], np.vstack([topics["film"], topics["cranfield"]])
    signature = Signature.of(moments_of(bank))
    for name, stored in STORED.items():
        assert not signature.strangers(stored(others)).any(), name
    for few in (bank[:40], bank[:390], bank[:600], np.tile(bank[:382], (4, 1))):
        assert not Signature.of(moments_of(few)).strangers(others).any()


def test_counts_and_copies_of_a_few_rows_have_no_signature():
    counts = np.random.default_rng(0).poisson(1, (600, 128)) * (np.arange(128) > 1)
    assert Signature.of(moments_of(counts.astype("f4"))) is None
    assert Signature.of(moments_of(np.tile(embedded(1, 2).round(2), (300, 1)))) is None

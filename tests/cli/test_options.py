import math

import numpy as np
import pytest

from abtt import UsageError
from abtt.cli.jobs import run
from abtt.jobs.config import KEYS
from abtt.maths.methods import METHODS
from abtt.options import OPTIONS, SIDE_INPUTS, Options
from abtt.options.declaring import Option

SHARE = Option("committing", "SHARE", "A share.", kind=float, most=1)


@pytest.mark.parametrize("value", [0, 1, 0.5, np.float32(0.25)])
def test_a_number_becomes_a_float_so_that_its_job_key_is_one(value):
    found = SHARE.checked("share", value)
    assert (type(found), found) == (float, value)


@pytest.mark.parametrize("value", [-0.1, 1.1, math.nan, math.inf, True, "0.5", [0.5]])
def test_a_number_out_of_range_or_of_another_kind_is_refused(value):
    with pytest.raises(UsageError, match="It must be a number, 0 to 1"):
        SHARE.checked("share", value)


def test_the_flags_of_run_are_the_keys_of_a_job_file():
    assert {p.name for p in run.params} - {"config", "as_json", "quiet", "log_json"} == set(KEYS)


def test_side_inputs_keep_their_order_in_the_job_key():
    assert SIDE_INPUTS[:3] == ("vocab", "counts", "transform")


@pytest.mark.parametrize("name", METHODS)
def test_a_method_takes_its_own_parameters_and_refuses_those_of_others(name):
    method = METHODS[name]
    for settings in (method.defaults(300), *method.to_try(300)):
        fitting = Options.of({"method": name, **settings}, OPTIONS, "").fitting
        assert settings.items() <= vars(fitting).items()
    for other in {"components", "dim"} - set(method.parameters):
        with pytest.raises(UsageError, match=f"{name} takes no {other}="):
            Options.of({"method": name, other: 2}, OPTIONS, "")

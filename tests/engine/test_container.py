import numpy as np
import pytest

import abtt
from abtt.engine import scheduler


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limit_is_the_memory_there_is(name, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("100000000\n")
    monkeypatch.setattr(scheduler, "_CGROUP", tmp_path)
    with pytest.raises(abtt.UsageError, match=r"the memory there is is 100 ?MB"):
        abtt.fit(np.random.default_rng(0).normal(size=(50, 4)), 1)

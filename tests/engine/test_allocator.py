import os
import platform
import subprocess
import sys

import pytest

# Whether a large buffer is a mapping of its own, which glibc marks in the word before it.
PROGRAM = """
import ctypes
from abtt.engine.cluster.allocator import keeping_freed_blocks

def is_mapped():
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p
    return bool(ctypes.c_size_t.from_address(malloc(10 << 20) - 8).value & 2)

print(is_mapped(), keeping_freed_blocks(is_mapped), is_mapped())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_task_leaves_a_workers_allocator_as_the_nanny_set_it():
    env = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env, text=True)
    assert printed.split() == ["True", "False", "True"]

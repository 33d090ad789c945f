"""The former home of `abtt.options`."""

from abtt.options import *  # noqa: F403

"""Stands in for storage.clock: the `clock` fixture. A fork that is given it shares its time."""

import multiprocessing
import time


class Clock:
    """Sleeping on it takes no time. It goes on by itself too, as a real one does."""

    def __init__(self):
        self._ahead = multiprocessing.RawValue("d")
        self._hurried_at, self._gain = 0, 0
        self.sleeps = []
        self.shortest_sleep = 0  # a longer one saves the requests of whoever polls

    def now(self):
        real = time.monotonic()
        return real + self._ahead.value + self._gain * (real - self._hurried_at)

    def turn(self, seconds):
        self._ahead.value += seconds

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.turn(max(seconds, self.shortest_sleep))

    def hurry(self, speed):
        """From now on, and in this process, it goes `speed` times as fast as a real one."""
        real = time.monotonic()
        self.turn(self._gain * (real - self._hurried_at))
        self._hurried_at, self._gain = real, speed - 1

    def install(self, set_attribute=setattr):
        from abtt.storage import clock

        set_attribute(clock, "now", self.now)
        set_attribute(clock, "sleep", self.sleep)

"""interrupt.py MODULE:FUNCTION N SIGNAL ARGUMENTS: runs abtt, signalled at an exact moment.

With the signal 0, it writes its id to the file $ABTT_GATE, and waits until that is removed.
"""

import importlib
import itertools
import os
import signal
import sys
import time
from pathlib import Path


def interrupt(number):
    if not number:
        (gate := Path(os.environ["ABTT_GATE"])).write_text(str(os.getpid()))
        while gate.name in os.listdir(gate.parent):  # on Windows, a stat would open it
            time.sleep(0.02)
    elif sys.platform == "win32":
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)


if __name__ == "__main__":
    from abtt.cli.main import main

    target, call, number = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    module_name, name = target.split(":")
    module = importlib.import_module(module_name)
    original, calls = getattr(module, name), itertools.count(1)

    def signalling(*args, **kwargs):
        if next(calls) == call:
            interrupt(number)
        return original(*args, **kwargs)

    setattr(module, name, signalling)
    if original.__module__ == module_name:  # in a fork, its users have imported it already
        for user_name, user in list(sys.modules.items()):
            if user_name.startswith("abtt.") and vars(user).get(name) is original:
                setattr(user, name, signalling)
    del sys.argv[1:4]
    main()

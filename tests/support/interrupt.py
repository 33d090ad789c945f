"""interrupt.py MODULE:FUNCTION N SIGNAL ARGUMENTS: runs abtt, signalled at an exact moment."""

import importlib
import itertools
import os
import signal
import sys

if __name__ == "__main__":
    from abtt.cli.main import main

    target, call, number = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    module_name, name = target.split(":")
    module = importlib.import_module(module_name)
    original, calls = getattr(module, name), itertools.count(1)

    def signalling(*args, **kwargs):
        if next(calls) == call:
            os.kill(os.getpid(), signal.Signals(number))
        return original(*args, **kwargs)

    setattr(module, name, signalling)
    del sys.argv[1:4]
    main()

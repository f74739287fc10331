"""Stops a process, or holds a thread, just before one of its changes to local files."""

import itertools
import os
import signal
import sys

_CHANGES = {"os.link", "os.remove", "os.rename", "os.rmdir"}


def is_change(event, arguments):
    """Whether an audit event is about to change a file."""
    return event in _CHANGES or (event == "open" and bool(arguments[2] & os.O_CREAT))


def die_at(step):
    """Kills this process before its `step`-th change. There is no undoing it, so fork first."""
    steps = itertools.count()

    def watch(event, arguments):
        if is_change(event, arguments) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)

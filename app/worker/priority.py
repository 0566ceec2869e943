"""Lowers the CPU priority of the worker's session. `app.training.priority` handles threads."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from app.training.priority import NICENESS


def lower_session_priority() -> None:
    """Under Linux's autogroup scheduling, niceness counts only within a session.

    A session that this process doesn't lead is left alone: it may be the API's, or a shell's.
    """
    if sys.platform == "linux" and os.getsid(0) == os.getpid():
        with suppress(OSError):  # the kernel has no autogroups
            Path("/proc/self/autogroup").write_text(str(NICENESS))

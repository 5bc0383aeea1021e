"""Telling the user why a program has paused."""

import contextlib
import logging
import multiprocessing
import sys

_LOGGED_SECONDS, _SILENT_SECONDS = 1.0, 2.0
_NOTICE = "msparse: compiling kernels, which later runs will load from disk"
_total_seconds = 0.0


def note_compiled(kernel: str, seconds: float) -> None:
    """Log a long compilation, and tell a terminal once that they have added up to a wait."""
    global _total_seconds
    if seconds > _LOGGED_SECONDS:
        logging.getLogger("msparse").info("compiled %s in %.1f s", kernel, seconds)
    before, _total_seconds = _total_seconds, _total_seconds + seconds
    if before <= _SILENT_SECONDS < _total_seconds and multiprocessing.parent_process() is None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # it may be None or closed
            if sys.stderr.isatty():
                print(_NOTICE, file=sys.stderr)

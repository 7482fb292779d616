"""The status that this process is about to exit with, as seen from an ``atexit`` handler.

Python tells those handlers nothing of a SystemExit. So `watch_status` traces the script's
outermost frame, and notes the exception that passes through it.
"""

import dis
import sys
import threading
from types import FrameType
from typing import Any

_frame: FrameType | None = None
_exception: BaseException | None = None


def watch_status() -> None:
    """Start watching. It replaces any debugger's trace function, and slows calls a little."""
    global _frame
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    while frame.f_back is not None:
        frame = frame.f_back
    _frame = frame
    frame.f_trace = _trace
    frame.f_trace_lines = False
    sys.settrace(lambda frame, event, argument: None)


def _trace(frame: FrameType, event: str, argument: Any) -> Any:
    global _exception
    if event == "exception":
        _exception = argument[1]
    return _trace


def uncaught_exception() -> bool:
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")


def final_status() -> int:
    """Return the exit status, or 1 if the script may have failed, and stop watching."""
    global _frame, _exception
    # Letting go of these lets the script's objects be finalized in the usual order.
    frame = _frame
    exception = _exception
    _frame = _exception = None
    if frame is not None:
        sys.settrace(None)
    if frame is None or uncaught_exception():
        return 1
    if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN_"):
        return 0
    if not isinstance(exception, SystemExit):
        return 1
    if exception.code is None:
        return 0
    return exception.code % 256 if isinstance(exception.code, int) else 1

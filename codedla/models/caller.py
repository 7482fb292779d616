"""Warnings that point at the user's line, from however deep in a fit."""

import inspect
import warnings

_INSIDE = ("codedla.", "contextlib")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)

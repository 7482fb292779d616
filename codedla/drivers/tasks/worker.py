"""A worker's side of a task, and the root's reading of what it gives."""

import traceback
from typing import Any, TypeAlias

from codedla._errors import RemoteTraceback, WorkerError
from codedla.pools.wire.payloads import Sealed, seal, unseal

# The result or the exception, if that pickles; and an exception's summary and traceback.
Outcome: TypeAlias = tuple[Sealed | None, tuple[str, str] | None]


def run(function: Sealed, arguments: Sealed) -> Outcome:
    """Raise nothing, since whatever goes wrong belongs to the future."""
    try:
        args, kwargs = unseal(arguments)
        result = unseal(function)(*args, **kwargs)
        try:
            return seal(result), None
        except TypeError as error:
            raise TypeError(f"the task's result is not picklable: {error.__cause__}") from error
    except BaseException as error:
        return _failed(error)


def _failed(error: BaseException) -> Outcome:
    summary = "".join(traceback.format_exception_only(error)).strip()
    story = summary, "".join(traceback.format_exception(error))
    try:
        sealed = seal(error)
        unseal(sealed)  # which fails if the class's arguments differ from its `args`
    except BaseException:
        return None, story
    return sealed, story


def result(outcome: Outcome) -> Any:
    """Return the task's result, or raise its exception."""
    sealed, story = outcome
    if sealed is not None and story is None:
        return unseal(sealed)
    assert story is not None
    summary, remote = story
    if sealed is None:
        text = f"the task raised an exception that is not picklable: {summary}"
        error: BaseException = WorkerError(text, traceback=remote)
    else:
        error = unseal(sealed)
    raise error from RemoteTraceback(f"\n{remote.rstrip()}")

"""What ``main`` returned or raised on the root, for a `run` whose other ranks are to have it."""

import pickle
import traceback
from typing import Any

from codedla._errors import CodedlaError, RemoteTraceback
from codedla.pools.wire import payloads


def of_value(value: Any) -> bytes:
    return payloads.snapshot((value, None, "")).tobytes()


def of_error(error: BaseException) -> bytes:
    text = "".join(traceback.format_exception(error))
    try:
        outcome = payloads.snapshot((None, error, text)).tobytes()
        pickle.loads(outcome)  # which fails for many a class with arguments of its own
    except Exception:
        return pickle.dumps((None, CodedlaError(f"the root raised {error!r}"), text))
    return outcome


def unsealed(outcome: bytes) -> Any:
    value, error, text = pickle.loads(outcome)
    if error is not None:
        raise error from RemoteTraceback(f"\n{text.rstrip()}")
    return value

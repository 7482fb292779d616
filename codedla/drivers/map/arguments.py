"""The arguments of a map's call, as a `Batch` whose value is func's ``(args, kwargs)``."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from codedla import _checks
from codedla._checks import Array
from codedla.drivers.map.batch import Batch, Leaves, Nesting, take_apart, tupled
from codedla.drivers.map.modules import is_module
from codedla.drivers.operands import batches

_USER = 4  # the stack level of a map's caller, from `Arguments.read`


class Arguments:
    """It knows what func takes. With ``uncoerced``, mixed lists become arrays of objects."""

    def __init__(self, func: Any, uncoerced: bool) -> None:
        self._array: Callable[[str, Any], Array] = batches.uncoerced if uncoerced else _checks.array
        self._names: list[str] = []
        self._takes_one = True
        try:
            signature = inspect.signature(func.forward if is_module(func) else func)
            self._names = [name for name, p in signature.parameters.items() if _has_keyword(p)]
            signature.bind(None)
        except ValueError:  # compiled functions may not say
            pass
        except TypeError:
            self._takes_one = False
        # A Hugging Face model would also return its cache, which is no batch.
        caches = is_module(func) and "use_cache" in self._names
        self._defaults = {"use_cache": False} if caches else {}

    def read(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Batch:
        if not args and set(kwargs) == {"xs"}:  # the name of the map's own parameter
            args, kwargs = (kwargs["xs"],), {}
        if len(args) == 1 and not kwargs:
            args, kwargs = self._spread(args[0])
        leaves: Leaves = []
        if len(args) != 1 or kwargs:
            positional = take_apart("xs", args, leaves, settings=True)
        else:
            positional = tupled(_lone(args[0], leaves))
        named = take_apart("xs", self._defaults | kwargs, leaves, settings=True)
        arrays = []
        for name, value in leaves:
            batches.warn_of_labels(name, value, stacklevel=_USER)
            arrays.append((name, self._array(name, value)))
        _check_rows(arrays)
        return Batch(tupled(positional, named), [array for _, array in arrays])

    def _spread(self, xs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """A lone dict or tuple holds the arguments, if func's signature calls for that."""
        if isinstance(xs, Mapping):
            has_first = any(name in xs for name in self._names[:1])
            if not self._takes_one or has_first or set(xs) <= set(self._names):
                return (), dict(xs)
        if isinstance(xs, tuple) and not self._takes_one:
            return xs, {}
        return (xs,), {}


def _has_keyword(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)


def _lone(xs: Any, leaves: Leaves) -> Nesting:
    """Take the only argument apart. A tuple that NumPy can stack is a batch, as a list is."""
    entries = xs if isinstance(xs, tuple) else ()
    shapes = {tuple(entry.shape) for entry in entries if getattr(entry, "ndim", 0)}
    mixed = any(entry is None or isinstance(entry, Mapping) for entry in entries)
    if isinstance(xs, Mapping) or len(shapes) > 1 or (shapes and (mixed or hasattr(xs, "_fields"))):
        return take_apart("xs", xs, leaves, settings=True)
    if shapes:
        warnings.warn(
            "xs is a tuple of arrays of one shape, so each is taken as one input. If that is "
            "meant, pass numpy.stack(xs). If each is a batch, call m(*xs) or pass a dict",
            stacklevel=_USER + 1,
        )
    leaves.append(("xs", xs))
    return None


def _check_rows(arrays: Leaves) -> None:
    if not arrays:
        raise ValueError("xs must hold a batch, of shape (count, ...), but has no array")
    for name, array in arrays:
        if not array.ndim:
            raise ValueError(f"{name} must be a batch, of shape (count, ...), not a single value")
    if len({len(array) for _, array in arrays}) > 1:
        listed = ", ".join(f"{name} has {len(array)}" for name, array in arrays)
        raise ValueError(f"each array must have a row for each input, but {listed}")

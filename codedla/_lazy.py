"""Imports on first use. Every rank pays for each import, often on a shared file system."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any


def exports(
    package: dict[str, Any], **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's ``__getattr__`` and ``__dir__``, given the module of each name."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        home = import_module(f".{homes[name]}", package["__name__"])
        package[name] = home if homes[name] == name else getattr(home, name)
        return package[name]

    return get, lambda: sorted({*package, *homes})


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module that only an extra installs."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}, from the {extra!r} extra: "
            f"run pip install '.[{extra}]' in codedla's source folder",
            name=error.name,
        ) from error

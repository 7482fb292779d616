"""Write api.md and options.md from the docstrings and the commands. It needs every extra."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from codedla.cli import _codedla
from codedla.pools.pool import Pool
from codedla.pools.report import Report
from codedla.stragglers.planner import Plan

PACKAGES = ("codedla", "codedla.codes", "codedla.models", "codedla.stragglers", "codedla.torch")
RETURNED = {"pool": Pool, "report": Report, "plan": Plan}  # users get these, and never make them
NOTICE = "`python docs/reference.py` writes this page from the source."


def text(doc: str) -> str:
    return " ".join(doc.replace("``", "`").split())


def summary(thing: Any) -> str:
    return text((inspect.getdoc(thing) or "").split("\n\n")[0])


def signature(name: str, thing: Any) -> str:
    found = inspect.signature(thing)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return name + re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(kept)))


def entries(thing: Any) -> Iterator[str]:
    """Yield a table row for each described parameter and attribute of a numpydoc docstring."""
    sections = re.split(r"^(\w+)\n-+\n", inspect.getdoc(thing) or "", flags=re.M)
    for title, body in zip(sections[1::2], sections[2::2], strict=True):
        if title in ("Parameters", "Attributes"):
            for line, meaning in re.findall(r"^(\w.*)\n((?: +.*\n?)*)", body, re.M):
                names, _, kind = line.partition(" : ")
                listed = ", ".join(f"`{'.' * (title[0] == 'A')}{n}`" for n in names.split(", "))
                said = text(f"*{kind}.* " * bool(kind) + meaning).replace("|", "\\|")
                yield f"| {listed} | {said} |"


def members(kind: type, prefix: str = "") -> Iterator[str]:
    for name in dir(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        member = getattr(kind, name, None)
        ours = owner.__module__.startswith("codedla") and not re.match("_|set_.*_request", name)
        if ours and isinstance(member, property) and member.__doc__:
            yield f"| `{prefix}.{name}` | {summary(member)} |"
        elif ours and callable(member) and member.__doc__:
            yield f"| `{prefix}.{signature(name, member)}` | {summary(member)} |"


def table(rows: list[str], first: str = "name") -> str:
    return "\n".join([f"| {first} | meaning |", "|---|---|", *rows]) + "\n\n" if rows else ""


def api() -> str:
    page = f"# API reference\n\nAll that is public. {NOTICE}\n\n"
    for package in map(importlib.import_module, PACKAGES):
        page += f"## {package.__name__}\n\n"
        for name in package.__all__:
            if inspect.ismodule(thing := getattr(package, name)):
                continue
            is_class = inspect.isclass(thing)
            made = not is_class or not (issubclass(thing, Exception) or hasattr(thing, "load"))
            call = f"`{signature(name, thing.__init__ if is_class else thing)}`\n\n" if made else ""
            rows = [*entries(thing), *(members(thing) if is_class else ())]
            page += f"### {name}\n\n{call}{summary(thing)}\n\n{table(rows)}"
    rows = [row for prefix, kind in RETURNED.items() for row in members(kind, prefix)]
    return f"{page}## Pools, reports and plans\n\n{table(rows)}".rstrip() + "\n"


def describe(option: click.Option) -> str:
    choices = "\\|".join(map(str, getattr(option.type, "choices", ())))
    value = "" if option.is_flag else f" {option.metavar or choices or 'VALUE'}"
    shown = isinstance(option.default, str | int | float) and not option.is_flag
    meaning = text(option.help or "") + f" Default: {option.default}." * shown
    return f"| `{', '.join(option.opts + option.secondary_opts)}{value}` | {meaning.strip()} |"


def options() -> str:
    rows = {
        name: [describe(p) for p in command.params if isinstance(p, click.Option)]
        for name, command in _codedla.commands.items()
    }
    users = {
        row: [name for name in rows if row in rows[name]] for each in rows.values() for row in each
    }
    page = f"# Command reference\n\n[The guide](guides/commands.md) explains them. {NOTICE}\n\n"
    for name, command in _codedla.commands.items():
        arguments = [p.name.upper() for p in command.params if isinstance(p, click.Argument)]
        page += f"## {' '.join([name, *arguments])}\n\n{text(command.help)}\n\n"
        page += table([row for row in rows[name] if len(users[row]) == 1], "option")
    shared = [f"{row} {', '.join(names)} |" for row, names in users.items() if len(names) > 1]
    head = "## Shared options\n\n| option | meaning | commands |\n|---|---|---|"
    return "\n".join([page + head, *shared, ""])


if __name__ == "__main__":
    for write in (api, options):
        Path(__file__).with_name(f"{write.__name__}.md").write_text(write())

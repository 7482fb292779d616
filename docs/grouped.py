"""Give each name in a numpydoc entry such as ``stragglers, code`` an entry of its own.

mkdocstrings would otherwise show the first name's type and default for all of them.
"""

import re
from typing import Any

import griffe

_GROUP = re.compile(r"^(\w+(?:, \w+)+)((?: : .*)?(?:\n    .*)+)", re.M)


def _apart(group: re.Match[str]) -> str:
    return "\n".join(name + group[2] for name in group[1].split(", "))


class Ungroup(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _GROUP.sub(_apart, obj.docstring.value)

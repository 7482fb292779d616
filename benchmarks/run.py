"""Run benchmarks, and put their tables and plots in the docs: python benchmarks/run.py [NAME ...].

A printed table replaces the one in the docs that has the same header, without its targets and
verdicts. A benchmark that fails, or whose emulation was void, changes no table.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
NAMES = sorted({path.stem for path in HERE.glob("*.py")} - {"run", "harness", "classifiers"})
TABLE = re.compile(r"^(\|.*\|\n)(?:\|.*\|\n)+", re.M)
TARGET = re.compile(r" \((?:at most|at least|within) [^)]*\)")  # a "MISSED" is inside it


def publish(output: str, pages: list[Path]) -> None:
    if "VOID" in output:
        raise SystemExit("the real work overran its pace; run it with nothing else running")
    texts = {page: page.read_text() for page in pages}
    for new in TABLE.finditer(TARGET.sub("", output)):
        places = [(p, old) for p in pages for old in TABLE.finditer(texts[p]) if old[1] == new[1]]
        if len(places) != 1:
            raise SystemExit(f"the docs have {len(places)} tables, not one, that begin {new[1]}")
        ((page, old),) = places
        texts[page] = texts[page][: old.start()] + new[0] + texts[page][old.end() :]
    for page, text in texts.items():
        page.write_text(text)


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        raise SystemExit(f"no benchmark is called {', '.join(unknown)}; choose {', '.join(NAMES)}")
    for name in names or NAMES:
        print(f"\n{name}", flush=True)
        command, lines = [sys.executable, HERE / f"{name}.py"], []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                print(line, end="", flush=True)
                lines.append(line)
        if process.returncode:
            raise SystemExit(f"{name} failed")
        publish("".join(lines), sorted((HERE.parent / "docs").rglob("*.md")))


if __name__ == "__main__":
    main(sys.argv[1:])

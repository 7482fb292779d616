"""Time and memory to read a CSV table and find each of its columns by name, beside pandas."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import at_most, header, row

MEASURE = """
import re, sys, time, pandas
from codedla.io.inputs import read_table
def peak(): return int(re.findall(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[0])
before, start = peak(), time.perf_counter()
{program}
print(time.perf_counter() - start, (peak() - before) / 1e3, values.sum())
"""
OURS = "t = read_table(sys.argv[1]); values = t.matrix([t.find(name) for name in t.names])"
PANDAS = "t = pandas.read_csv(sys.argv[1]); values = t[list(t.columns)].to_numpy()"
LONG, NARROW, WIDE = (1_000_000, 12), (200, 2_000), (200, 20_000)


def measure(path: Path, shape: tuple[int, int]) -> np.ndarray:
    """Return the median seconds and megabytes, for codedla and then pandas. They take turns."""
    values = np.random.default_rng(0).random(shape)
    names = ",".join(f"c{column}" for column in range(shape[1]))
    np.savetxt(path, values, "%.6f", ",", header=names, comments="")
    commands = [[sys.executable, "-c", MEASURE.format(program=p), path] for p in (OURS, PANDAS)]
    runs = np.array(
        [[subprocess.check_output(c).split() for c in commands] for _ in range(5)], float
    )
    np.testing.assert_allclose(runs[..., 2], values.round(6).sum())
    return np.median(runs[..., :2], axis=0)


def main() -> None:
    header("table", "seconds", "peak MB", "pandas: seconds", "peak MB", "over pandas' time")
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for shape in (LONG, NARROW, WIDE):
            ours, theirs = measure(Path(folder) / "t.csv", shape)
            seconds[shape] = ours[0]
            ratio = ours[0] / theirs[0]
            shown = at_most(ratio, 2) if shape == LONG else ratio
            row(f"{shape[0]:,} x {shape[1]:,}", *ours, *theirs, shown)
    row("10 times the columns", at_most(seconds[WIDE] / seconds[NARROW], 12), "", "", "", "")


if __name__ == "__main__":
    main()

"""Time and memory to read a CSV table of 12 columns, beside pandas."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import at_most, header, row

MEASURE = """
import re, sys, time, pandas
from codedla.io.inputs import read_matrix
def peak(): return int(re.findall(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[0])
before, start = peak(), time.perf_counter()
values = {call}
print(time.perf_counter() - start, (peak() - before) / 1e3, values.sum())
"""
CALLS = ("read_matrix(sys.argv[1])", "pandas.read_csv(sys.argv[1]).to_numpy()")


def measure(path: Path, call: str, total: float) -> np.ndarray:
    command = [sys.executable, "-c", MEASURE.format(call=call), str(path)]
    runs = np.array([subprocess.check_output(command).split() for _ in range(3)], float)
    np.testing.assert_allclose(runs[:, 2], total)
    return np.median(runs[:, :2], axis=0)


def main() -> None:
    header("rows", "seconds", "peak MB", "pandas: seconds", "peak MB")
    ours = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10**5, 10**6):
            path, values = Path(folder) / "t.csv", np.random.default_rng(0).random((rows, 12))
            np.savetxt(path, values, "%.6f", ",", header=",".join("abcdefghijkl"), comments="")
            mine, theirs = (measure(path, call, values.round(6).sum()) for call in CALLS)
            row(f"{rows:,}", *mine, *theirs)
            ours.append(mine)
    row("ratio", *(at_most(ratio, 12) for ratio in ours[1] / ours[0]), "", "")


if __name__ == "__main__":
    main()

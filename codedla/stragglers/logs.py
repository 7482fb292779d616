"""Other systems' logs, as records of (round, worker, seconds)."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from codedla._checks import Array

LITHOPS = ("host_submit_tstamp", "worker_end_tstamp")


def spark(file: IO[bytes], stage: int | None, notes: list[str]) -> tuple[Array, Array, list[str]]:
    """Return one stage's task indices, seconds and hosts. The default took the most task time."""
    stages: dict[int, list[tuple[int, float, str]]] = defaultdict(list)
    failed: dict[int, int] = defaultdict(int)
    for number, event in _task_ends(file, notes):
        try:
            task = event["Task Info"]
            if task.get("Failed") or task.get("Killed"):
                failed[event["Stage ID"]] += 1
            else:
                seconds = (task["Finish Time"] - task["Launch Time"]) / 1000
                stages[event["Stage ID"]].append((task["Index"], seconds, task.get("Host", "")))
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"line {number} is not a whole task record ({error})") from None
    ranked = sorted(stages, key=lambda each: -sum(task[1] for task in stages[each]))
    if not ranked:
        raise ValueError("it has no finished Spark task")
    busiest = f"the busiest stages are {', '.join(map(str, ranked[:8]))}"
    if stage is None:
        stage = ranked[0]
        notes.append(f"took the tasks of stage {stage} as one round; {busiest}")
    if stage not in stages:
        raise ValueError(f"it has no finished task in stage {stage}; {busiest}")
    if failed[stage]:
        notes.append(f"left out {failed[stage]} failed or killed tasks")
    indices, seconds, hosts = zip(*stages[stage], strict=True)
    return np.array(indices), np.array(seconds), list(hosts)


def _task_ends(file: IO[bytes], notes: list[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file, 1):
        if b"SparkListenerTaskEnd" in line:
            try:
                event = json.loads(line)
            except ValueError:
                if line.endswith(b"\n"):
                    raise ValueError(f"line {number} is not JSON") from None
                notes.append(f"left out line {number}, which was cut short")
                return
            if event.get("Event") == "SparkListenerTaskEnd":
                yield number, event


def lithops(file: IO[bytes]) -> Array:
    """Return the latencies in a JSON list of futures' statistics."""
    try:
        return np.array([float(s[LITHOPS[1]]) - float(s[LITHOPS[0]]) for s in json.load(file)])
    except (KeyError, TypeError) as error:
        raise ValueError(f"each record needs the numbers {' and '.join(LITHOPS)}") from error

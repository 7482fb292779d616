"""MapReduce jobs with their serial results, and ways to freeze workers in them."""

import contextlib
import os
import signal
from collections import defaultdict
from unittest import mock

import numpy as np
from stopping import stop

from codedla.drivers.mapreduce.stages import Stages

STAGES = ["map", "encode", "deliver", "reduce"]


def serial(mapper, reducer, parts):
    groups = defaultdict(list)
    for part in parts:
        for key, value in mapper(part):
            groups[key].append(value)
    return {key: reducer(key, values) for key, values in groups.items()}


def words(part):
    """Zipf's law, and parts of uneven length. A value says where the word stood."""
    numbers = np.random.default_rng(part).zipf(1.3, 50 + 37 * (part % 7))
    return [(f"w{number}", (part, place)) for place, number in enumerate(numbers)]


def listed(key, values):
    return values


def facts(pool):
    return pool.report().to_dict()["map_reduce"]


@contextlib.contextmanager
def struck(victims, strike=lambda pid: stop([pid]), hurried=True):
    """``victims`` pairs a stage with a process, which is frozen when that stage next begins.

    If ``hurried``, nobody counts as late until the first, however busy the machine is, and after
    that workers do so sooner than usual.
    """
    run, waiting = Stages.run, list(victims)

    def striking(stages, request, stage):
        for victim in [each for each in waiting if each[0] == request(0)[0].__name__]:
            strike(victim[1])
            waiting.remove(victim)
        if hurried:
            stages.hold = 60 if len(waiting) == len(victims) else 0.05
        return run(stages, request, stage)

    try:
        with mock.patch.object(Stages, "run", striking):
            yield
    finally:
        for _, pid in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
    assert not waiting, waiting

"""`map_reduce` on local pools, whose workers each have their own hash seed."""

import dataclasses
import datetime
import enum
import os
import signal
import threading
import time
from collections import Counter, UserString
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from grouping import STAGES, facts, listed, serial, struck, words
from support import column, frozen, silent, worker_pids

import codedla
from codedla.drivers.mapreduce import keys, stages, trial

PARTS = range(45)
WORDS = serial(words, listed, PARTS)


@pytest.fixture(scope="module")
def five():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONHASHSEED", "random")
        with codedla.LocalPool(5, timeout=60) as pool:
            yield pool


@pytest.fixture
def patient(monkeypatch):
    """Nobody counts as late, however busy the machine is."""
    monkeypatch.setattr(stages, "_HOLD_SECONDS", 60)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(stages, "_HOLD_SECONDS", 0.03)


@pytest.mark.parametrize("code", ["xor", "uncoded", "auto"])
def test_values_come_in_the_order_of_the_parts(five, patient, code):
    late = column(five, "late_rounds")
    for copies in range(1, 6):
        assert codedla.map_reduce(five, words, listed, PARTS, copies=copies, code=code) == WORDS
        assert (facts(five)["packet_bytes"] > 0) == (code == "xor" and 1 < copies < 5)
    assert facts(five)["wire_bytes"] == 0
    for parts in ([3], [3, 3, 1]):
        result = codedla.map_reduce(five, words, listed, iter(parts), code=code)
        assert result == serial(words, listed, parts)
    assert codedla.map_reduce(five, lambda part: [], listed, PARTS, code=code) == {}
    assert (column(five, "late_rounds") - late).sum() <= 15  # the last to say that it had nothing


def test_the_report_counts_what_the_links_carried(five, patient):
    def blobs(part):
        return [(key, bytes(1000 + 100 * ((key + part) % 9))) for key in range(200)]

    for code in ("xor", "auto"):
        before = five.report().to_dict()["bytes_on_wire"]
        codedla.map_reduce(five, blobs, lambda key, values: None, range(20), code=code)
        carried, told = five.report().to_dict()["bytes_on_wire"] - before, facts(five)
        # That counts a letter once, although a local pool's root passes it on.
        assert carried == pytest.approx(told["wire_bytes"] - told["plain_bytes"], rel=0.03)
        sent = (told["packet_bytes"] + told["plain_bytes"]) / told["intermediate_bytes"]
        assert sent == pytest.approx(0.3 if code == "xor" else 0.6, rel=0.03)
    assert "map_reduce: code uncoded (the workers share one machine)" in str(five.report())


def test_a_combiner_sends_less(five, patient):
    def ones(part):
        return ((word, 1) for word, _ in words(part % 2) * 9)

    def add(word, counts):
        return sum(counts)

    sizes = []
    for combiner in (None, add):
        assert codedla.map_reduce(five, ones, add, PARTS, combiner=combiner) == serial(
            ones, add, PARTS
        )
        sizes.append(facts(five)["intermediate_bytes"])
    assert sizes[1] < sizes[0] / 2
    assert codedla.map_reduce(five, lambda text: Counter(text.split()), add, ["ab ab", "ab"]) == {
        "ab": 3
    }


@pytest.mark.parametrize("stage", STAGES)
def test_workers_freeze(five, stage):
    pids = worker_pids(five)
    for code, victims in [
        ("xor", [(stage, pids[1]), (stage, pids[2])]),
        ("uncoded", [(stage, pids[0])]),
    ]:
        if (code, stage) != ("uncoded", "encode"):
            with struck(victims):
                result = codedla.map_reduce(
                    five, words, listed, PARTS, copies=len(victims) + 1, code=code
                )
            assert result == WORDS
            worker_pids(five)


def test_workers_freeze_in_turn_or_before_the_job(five, hasty):
    pids = worker_pids(five)
    with struck([("deliver", pids[4]), ("reduce", pids[0])]):
        assert codedla.map_reduce(five, words, listed, PARTS, copies=3, code="xor") == WORDS
    with frozen(pids[2:4]):
        assert codedla.map_reduce(five, words, listed, PARTS, copies=3, code="xor") == WORDS
    with silent(five, [1]):
        assert codedla.map_reduce(five, words, listed, PARTS) == WORDS


def test_a_long_reducer_is_not_chased_for_ever(five, hasty, tmp_path):
    def slow(key, values):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(0.6)
        return values

    assert codedla.map_reduce(five, lambda n: [(0, n)], slow, PARTS) == {0: list(PARTS)}
    assert len(list(tmp_path.iterdir())) <= 2


def test_copies_that_differ_are_never_mixed(five):
    def scatter(part):
        return [(os.urandom(1), (part, number)) for number in range(30)]

    pids = worker_pids(five)
    for victims in ([], [("deliver", pids[1])], [("reduce", pids[3])]):
        with struck(victims):
            result = codedla.map_reduce(five, scatter, listed, PARTS, code="xor")
        records = sorted(record for values in result.values() for record in values)
        assert records == [(part, number) for part in PARTS for number in range(30)]
        assert facts(five)["packet_bytes"] == 0


def test_workers_die():
    def kill(pid):
        os.kill(pid, signal.SIGKILL)

    with codedla.LocalPool(6, timeout=60) as pool:
        pids = worker_pids(pool)
        for victims in ([("encode", pids[0]), ("deliver", pids[1])], [("reduce", pids[2])]):
            with struck(victims, kill):
                assert codedla.map_reduce(pool, words, listed, PARTS, copies=3, code="xor") == WORDS
        victims = [("map", pids[3]), ("map", pids[4])]
        with struck(victims, kill), pytest.raises(codedla.WorkerError, match="died"):
            codedla.map_reduce(pool, words, listed, PARTS)
        assert codedla.map_reduce(pool, words, listed, PARTS, copies=1) == WORDS


def test_the_trial_decides_between_machines(five, patient, monkeypatch):
    """Each way is slowed in turn, as a slow link would slow it."""
    places = [place._replace(machine=str(w)) for w, place in enumerate(five._runtime.places())]
    monkeypatch.setattr(five._runtime, "places", lambda: places)
    codedla.map_reduce(five, words, listed, PARTS)
    assert facts(five)["reason"] == "the shuffle is too small to gain"
    assert facts(five)["network_bytes"] == facts(five)["plain_bytes"]
    monkeypatch.setattr(trial, "LEAST_BYTES", 0)
    monkeypatch.setattr(trial, "_GOOD_SECONDS", 0)
    for seconds, code in [(60, "xor"), (1e-6, "uncoded")]:

        def timed(stages, routes, scale, real=trial._time_letters, seconds=seconds):
            return real(stages, routes, scale) and (seconds if scale else 0)

        with mock.patch.object(trial, "_time_letters", timed):
            assert codedla.map_reduce(five, words, listed, PARTS) == WORDS
        assert (facts(five)["code"], facts(five)["reason"][:10]) == (code, "in a trial")
        with mock.patch.object(trial, "_GOOD_SECONDS", 300):
            assert codedla.map_reduce(five, words, listed, PARTS) == WORDS
            assert (facts(five)["code"], facts(five)["reason"][:13]) == (code, "in an earlier")
    with mock.patch.object(trial, "_GOOD_SECONDS", 300):
        codedla.map_reduce(five, words, listed, PARTS, copies=3)
        assert facts(five)["reason"].startswith("in a trial")
    with struck([("_send_filler", worker_pids(five)[2])]):
        assert codedla.map_reduce(five, words, listed, PARTS) == WORDS


@pytest.mark.parametrize(
    ("letters", "packets", "coded", "models"),
    [  # each way's seconds of latency, and for the whole shuffle
        ((0.004, 3.0), (0.006, 1.5), True, 1),
        ((0.004, 0.6), (0.008, 0.4), True, 2),  # the first model shows a draw
        ((0.004, 0.6), (0.004, 0.6), False, 2),
        ((0.004, 0.6), (0.004, 3.0), False, 1),
        ((0.1, 0.05), (0.004, 0.5), False, 2),  # packets win the models on latency alone
    ],
)
def test_only_a_close_trial_is_repeated_with_more_bytes(
    monkeypatch, letters, packets, coded, models
):
    scales = set()

    def time_letters(stages, routes, scale):
        scales.add(scale)
        return letters[0] + scale * letters[1]

    def time_packets(stages, routes, scale, limit):
        seconds = packets[0] + scale * packets[1]
        return seconds if seconds <= limit else None

    monkeypatch.setattr(trial, "_time_letters", time_letters)
    monkeypatch.setattr(trial, "_time_packets", time_packets)
    routes = mock.Mock()
    routes.downloads().total.return_value = 60e6
    assert trial.judge(None, routes, routes).coded == coded
    assert len(scales - {0}) == models


def test_equal_keys_reach_one_reducer(five, caplog):
    assert len(set(codedla.CodedShuffle(five, np.arange(5), cache=1).map(lambda _: hash("a")))) > 1
    Colour = enum.Enum("Colour", "RED")
    Pair = dataclasses.make_dataclass("Pair", ["a", "b"], frozen=True)
    noon = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.timezone.utc)
    forms = [
        [1, 1.0, True, np.int8(1), np.True_, Fraction(1), Decimal(1), 1 + 0j],
        [0.5, np.float32(0.5), Fraction(1, 2)],
        ["é\udc80", np.str_("é\udc80")],
        [("a", 0, None, (b"b",)), ("a", -0.0, None, (b"b",))],
        [frozenset("abcdef"), frozenset("fedcba")],
        [noon, noon.astimezone(datetime.timezone(datetime.timedelta(hours=3)))],
        *([key] for key in (Colour.RED, Pair("a", 1), PurePath("a"), noon.date(), int, None, b"")),
    ]

    def every_form(part):
        return [(same[part % len(same)], part) for same in forms]

    assert codedla.map_reduce(five, every_form, listed, PARTS) == serial(every_form, listed, PARTS)
    assert "one reducer" not in caplog.text

    def disguised(part):
        return [(UserString(word) if part % 2 else word, part) for word in "abc"]

    assert codedla.map_reduce(five, disguised, listed, PARTS) == {k: list(PARTS) for k in "abc"}
    assert "one reducer" in caplog.text


def test_keys_spread_over_the_partitions():
    Pair = dataclasses.make_dataclass("Pair", ["a"], frozen=True)
    day = datetime.datetime(2020, 1, 1)
    for make in (
        lambda n: 64 * n,
        str,
        lambda n: (n, "a"),
        Pair,
        lambda n: day + n * day.resolution * 10**6,
    ):
        assert max(Counter(keys.partition(make(n), 64) for n in range(6400)).values()) < 150
    for same in (
        [day, np.datetime64(day), pd.Timestamp(day)],
        [day - day, np.timedelta64(0, "ms")],
    ):
        assert len(set(map(keys.stable_hash, same))) == 1


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (lambda: 1 / 0, r"mapper failed on part 7 \('h'\) with ZeroDivisionError"),
        (lambda: ((n, n + "") for n in [1]), "mapper failed on part 7 .* with TypeError"),
        (lambda: [([1], 1)], r"part 7 .* the key \[1\] is not hashable"),
        (lambda: [(threading.Lock(), 1)], "key .* of part 7 .* cannot be sent"),
        (lambda: [(object(), 1)], "key .* of part 7 .* does not equal it"),
        (lambda: [((1, np.nan), 1)], "of part 7 .* nan does not equal itself"),
        (lambda: [(1, threading.Lock())], "value of the key 1 .* part 7 .* not picklable"),
        (lambda: None, "part 7 .* but returned None"),
        (lambda: ["ab"], "part 7 .* but gave 'ab'"),
        (lambda: [("k", 0)], "reducer failed on the key 'k', from part 7 with ZeroDivisionError"),
    ],
)
def test_errors_name_the_part(five, patient, pairs, message):
    def mapper(part):
        return pairs() if part == "h" else [(part, 1)]

    with pytest.raises(codedla.WorkerError, match=message):
        codedla.map_reduce(five, mapper, lambda key, values: 1 / values[0], list("abcdefghij"))
    assert len(worker_pids(five)) == 5


def test_other_errors(five, patient):
    with pytest.raises(codedla.WorkerError, match=r"combiner failed on the key .* of part 0"):
        codedla.map_reduce(five, words, listed, [0], combiner=lambda key, values: values[999])
    with pytest.raises(codedla.WorkerError, match="that the reducer gave is not picklable"):
        codedla.map_reduce(five, words, lambda key, values: threading.Lock(), [0])
    good = {"pool": five, "mapper": words, "reducer": listed, "parts": [0]}
    for bad, message in [
        ({"pool": 4}, "must be a pool"),
        ({"mapper": 4}, "mapper must be a function"),
        ({"combiner": 4}, "combiner must be a function"),
        ({"parts": "text"}, "parts must be a list"),
        ({"parts": []}, "parts is empty"),
        ({"parts": [0, threading.Lock()]}, "part 1 is not picklable"),
        ({"copies": 0}, "copies"),
        ({"copies": 6}, "the pool has 5 workers"),
        ({"code": "mds"}, "unknown code"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            codedla.map_reduce(**good | bad)


@pytest.mark.real
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("copies", [2, 3])
def test_a_group_by_on_forest_cover(five, data, stage, copies):
    table = pd.read_csv(data / "tables" / "csv" / "covtype_sample.csv")
    rows = table[["Cover_Type", "Slope", "Elevation"]].to_numpy()
    with struck([(stage, pid) for pid in worker_pids(five)[1:copies]]):
        medians = codedla.map_reduce(
            five,
            lambda part: (((cover, slope), height) for cover, slope, height in part.tolist()),
            lambda key, heights: np.median(heights),
            np.array_split(rows, 30),
            copies=copies,
            code="xor",
        )
    assert medians == table.groupby(["Cover_Type", "Slope"])["Elevation"].median().to_dict()

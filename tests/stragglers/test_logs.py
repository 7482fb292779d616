"""Logs as training scripts write them, and what `plan` makes of them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from launching import in_process

from codedla.stragglers import plan, read_trace, summary, traces

RANDOM = np.random.default_rng(0)
CALM = (0.1 + 0.003 * RANDOM.random((40, 4))).round(5)
TIMES = CALM * [1, 1, 4, 1]
STEP, RANK = np.divmod(np.arange(160), 4)
LOG = pd.DataFrame({"step": STEP, "rank": RANK, "seconds": TIMES.ravel()})
WIDE = pd.DataFrame(TIMES, columns=list("abcd"))
CLOCK = 1.7e9 + 0.1 * np.arange(160)
TOTAL = TIMES.cumsum(axis=0).ravel()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(log):
    return log if isinstance(log, str) else log.to_csv(index=False)


def save(*logs):
    for number, log in enumerate(logs):
        Path(f"t{number}").write_text(text(log))
    return [f"t{number}" for number in range(len(logs))]


def named(**names):
    return LOG.rename(columns=names)


def lines(log):
    return log.to_json(orient="records", lines=True)


def by_rank(*kept):
    return [part[list(kept)] for _, part in LOG.groupby("rank")]


FORMS = {
    "json lines": lines(LOG),
    "json list": LOG.to_json(orient="records", indent=2),
    "json lists, joined": "".join(part.to_json(orient="records") for part in by_rank(*LOG)),
    "json among other records": '{"lr": [1, 2]}\n' + lines(LOG) + '{"step": 9, "loss": 2}\n{"st',
    "json rows": json.dumps(TIMES.tolist()),
    "a clock beside step_time": named(seconds="step_time").assign(time=CLOCK),
    "a clock and no step": LOG.assign(time=CLOCK).drop(columns="step"),
    "a running total": named(seconds="time").assign(elapsed=TOTAL),
    "milliseconds": LOG.assign(step_time_ms=1000 * LOG.seconds).drop(columns="seconds"),
    "global_step": named(step="global_step").assign(epoch=STEP // 10),
    "steps in epochs": LOG.assign(epoch=STEP // 10, step=STEP % 10),
    "steps in epochs, no rank": LOG.assign(epoch=STEP // 10, step=STEP % 10).drop(columns="rank"),
    "steps that restart": LOG.assign(step=STEP % 10),
    "only epochs": LOG.assign(epoch=STEP // 10).drop(columns="step"),
    "shuffled duplicates": pd.concat([LOG, LOG]).sample(frac=1, random_state=0),
    "empty columns": named(seconds="duration").assign(seconds=None, host=None, estimated=None),
    "wide with an empty column": WIDE.assign(e=None)[list("abecd")],
    "wide with other columns": WIDE.assign(epoch=0, step=range(40), at=CLOCK[:40], total=1.5),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_log(form):
    np.testing.assert_allclose(read_trace(*save(FORMS[form])), TIMES, rtol=1e-9)


PARTS = {
    "ranks": by_rank("step", "rank", "seconds"),
    "no ranks": by_rank("step", "seconds"),
    "only times": by_rank("seconds"),
    "time": [part.rename(columns={"seconds": "time"}) for part in by_rank("step", "seconds")],
    "local ranks": [part.assign(rank=0) for part in by_rank("step", "seconds")],
    "json": list(map(lines, by_rank(*LOG))),
    "json with no ranks": list(map(lines, by_rank("step", "seconds"))),
    "two runs": [LOG[:80], LOG[80:].assign(step=STEP[:80])],
}


@pytest.mark.parametrize("form", PARTS)
def test_several_files_or_one_made_with_cat(form):
    for logs in (PARTS[form], ["".join(map(text, PARTS[form]))]):
        np.testing.assert_allclose(traces.load(*save(*logs)).times, TIMES, rtol=1e-9)


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ([named(seconds="time").assign(time=CLOCK)], "column 'time' looks like a clock"),
        ([named(seconds="elapsed").assign(elapsed=TOTAL)], "or a running total"),
        ([named(seconds="time").assign(time="12:30:01")], "column 'time' looks like a clock"),
        ([LOG.assign(seconds=LOG.seconds.where(RANK != 2))], "worker 2 has 0 times"),
        ([WIDE.assign(gpu="A100")], "'A100' is not a number; remove the column, or name the"),
        ([lines(LOG[:2]) + "done\n" + lines(LOG[2:])], "line 3 is not JSON"),
        ([lines(LOG[:2]) + '{"seconds": "n/a"}'], "row 3, column 'seconds': 'n/a' is not"),
        ([LOG, WIDE], "t1 has other columns than t0"),
        ([LOG, LOG.assign(seconds=-1)], "t1, line 2, column 'seconds': a time cannot be negative"),
    ],
    ids=range(9),
)
def test_refusals(logs, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        traces.load(*save(*logs))


def test_plan_says_which_columns_it_took():
    output = in_process(f"plan {' '.join(save(*PARTS['ranks']))} --job sum").output
    assert output.startswith(
        "t0 and 3 other files: took the rounds from column 'step', the workers from column 'rank', "
        "and the seconds from column 'seconds'\n40 rounds of 4 workers"
    )


def test_times_that_include_the_wait_for_the_slowest():
    steps = 0.4 + 0.1 * RANDOM.random((40, 1)) + CALM / 10
    save(LOG.assign(seconds=steps.ravel()))
    output = in_process("plan t0 --job sum").output
    assert "Log each worker's own compute time" in output
    assert "Do not code" not in output
    assert [summary.doubt(each) for each in (CALM, TIMES, np.ones((9, 4)))] == [None] * 3


def test_a_long_first_round_is_left_out_unless_asked_for():
    save(LOG.assign(seconds=np.append([1.2, 1.5, 6, 1.1], CALM[1:])))
    output = in_process("plan t0").output
    assert "left out the first round, of up to 6 s" in output
    assert "Do not code" in output
    assert "\nUse " in in_process("plan t0 --warm-up 0").output
    assert "\n37 rounds" in in_process("plan t0 --warm-up 3").output
    assert "leaves none of 40 rounds" in in_process("plan t0 --warm-up 40").output


@pytest.mark.parametrize(
    ("first", "count"),
    [([[1, 1, 1, 1]] * 2, 2), ([[0.1, 9, 0.1, 0.1]], 1), ([[0.1, np.inf, 0.1, 0.1]], 0)],
)
def test_which_rounds_are_warm_up(first, count):
    assert summary.warm_up(np.vstack([first, TIMES])) == count
    assert summary.warm_up(np.vstack([first, TIMES[:2]])) == 0


@pytest.mark.parametrize(
    ("job", "codes"),
    [
        ("matrix", {"mds", "repetition"}),
        ("sparse", {"repetition"}),
        ("sum", {"repetition", "fractional", "cyclic", "partial"}),
    ],
)
def test_a_plan_lists_only_codes_that_its_job_takes(job, codes):
    rows = plan(TIMES[:4], job=job).to_dict()["schemes"]
    assert {row["arguments"].get("code") for row in rows} - {None, "uncoded"} == codes
    assert any(row["scheme"] == "polar" for row in rows) == (job == "matrix")
    assert any(row["scheme"].startswith("sum") for row in rows) == (job == "sum")

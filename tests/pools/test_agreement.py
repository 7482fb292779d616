"""The rule by which a team agrees: its model under Spin, and its real code under a scheduler."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
import schedules
from launching import TESTS

from codedla.pools.peers import agreement


def test_no_schedule_brings_disagreement_or_deadlock():
    events = schedules.run(range(2000))
    assert events["rivals"] > 100, "too few schedules had rival answers"
    assert events["frozen"] > 500


def test_the_schedules_catch_a_chair_that_needs_too_few_promises(monkeypatch):
    bid = agreement._Bid

    def rash(*arguments, **options):
        made = bid(*arguments, **options)
        return replace(made, lacking=max(0, made.lacking - 1))

    monkeypatch.setattr(agreement, "_Bid", rash)
    with pytest.raises(schedules.Disagreement):
        schedules.run(range(2000))


def test_an_old_exchange_that_ends_late_does_not_hide_the_chosen_answer():
    decided = {}
    rank = agreement.Agreement(2, 3, lambda *message: None, decided.__setitem__)
    rank.receive(1, agreement.Accept(0, 4, 2, (1, 2, 0), led=False), "new")
    rank.receive(0, agreement.Accept(0, 0, 2, (0, 1, 2), led=False), "old")
    assert not decided
    rank.receive(1, agreement.Chosen(0, 4), None)
    assert decided == {0: "new"}


@pytest.mark.parametrize(
    ("flaw", "finding"),
    [
        ([], None),
        (["-DNO_QUORUM"], r"assertion violated .*agreed"),
        (["-DFEW_WITNESSES"], "invalid end state"),
        (["-DPLENARY", "-DALARMS=0"], None),
        (["-DPLENARY", "-DALARMS=0", "-DUNBOUND"], r"assertion violated .*agreed"),
    ],
)
def test_the_model(flaw, finding, tmp_path):
    if shutil.which("spin") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the Spin model checker")
    command = ["spin", "-DN=3", "-DS=1", *flaw, "-run", "-O0", TESTS / "models" / "agreement.pml"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    if finding is None:
        assert "errors: 0" in said
        assert "Search not completed" not in said
        assert "too small" not in said
    else:
        assert re.search(f"pan:1: {finding}", said)

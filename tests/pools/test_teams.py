"""Teams under real MPI, with ranks that are really stopped and killed."""

import re

import pytest
from launching import NO_SHARED_MEMORY, NO_SINGLE_COPY, TESTS, ULFM, mpiexec, program, require_ulfm
from namespaces import cluster

pytestmark = pytest.mark.launches


def test_drivers_errors_and_options(tmp_path):
    assert program("team_drivers", 5, tmp_path).stdout == "done\n"


@pytest.mark.parametrize(
    ("ranks", "stragglers", "env"), [(5, 1, NO_SINGLE_COPY), (9, 2, NO_SHARED_MEMORY)]
)
def test_solvers_get_the_same_bits_with_each_rank_stopped_in_turn(ranks, stragglers, env, data):
    matrix = data / "matrices" / "bcsstk09.mtx"
    digests = program("team_turns", ranks, stragglers, matrix, env=env).stdout.split()
    assert digests == digests[:1] * ranks


def test_solvers_go_on_without_rank_0(data):
    require_ulfm()
    matrix = data / "matrices" / "bcsstk09.mtx"
    digests = program("team_turns", 5, 1, matrix, "kill", flags=ULFM).stdout.split()
    assert digests == digests[:1] * 4


def test_calm_rounds_without_a_chair():
    assert program("team_plenary", 3).stdout == "done\n"


def test_a_rank_that_history_cannot_cover_rejoins_or_is_waited_for():
    assert program("team_history", 3).stdout == "done\n"


def assert_agreed(done, ranks):
    chains = re.findall(r"chain (\d+)", done.stdout)
    assert chains == chains[:1] * ranks
    assert int(re.search(r"^(\d+) \d+$", done.stdout, re.MULTILINE)[1]) > 10, "too few stops"


def test_chaos():
    done = program("team_chaos", 4, 600, 1, 0, env={**NO_SHARED_MEMORY, "STRAGGLERS": "1"})
    assert_agreed(done, 4)
    assert "stall at" not in done.stderr


def test_chaos_with_kills():
    require_ulfm()
    assert_agreed(program("team_chaos", 5, 600, 2, 1, flags=ULFM), 4)


@pytest.mark.cluster
def test_chaos_across_hosts(tmp_path):
    with cluster(tmp_path, [2, 2, 1]) as (_, _, launch):
        assert_agreed(launch(f"{TESTS / 'programs' / 'team_chaos.py'} 400 3 0"), 5)


@pytest.mark.parametrize(
    ("how", "status", "finished"),
    [("frozen", 0, 2), ("status", 7, 2), ("unclosed", 1, 2), ("late", 0, 3), ("finalize", 0, 3)],
)
def test_the_job_ends(how, status, finished):
    assert program("team_ending", 3, how, status=status).stdout.count("finished") == finished


@pytest.mark.parametrize(
    ("how", "cause"), [("raises", "KeyError: 'mine'"), ("serialized", "MPI_THREAD_MULTIPLE")]
)
def test_the_job_fails(how, cause):
    assert cause in program("team_ending", 3, how, status=None).stderr


@pytest.mark.real
@pytest.mark.parametrize(
    ("job", "said"), [("team_cg", "highest point 273.9"), ("team_time_loop", "after 200 steps")]
)
def test_the_example_jobs(job, said):
    assert said in mpiexec(3, TESTS.parent / "jobs" / f"{job}.py").stdout

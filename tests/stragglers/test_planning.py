"""The theory, the simulator and the planner."""

import itertools
import json

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from launching import in_process, unlaunched
from simulated import simulated_pool
from support import ROOT

import codedla
from codedla import codes, stragglers
from codedla.codes.polar import data_places
from codedla.stragglers import best_k, expected_time, plan, shifted_exponential, simulate
from codedla.stragglers.simulator import sum_code

TIMES = shifted_exponential(40, 12, 1.0, seed=0)


def free(times, code, **options):
    return simulate(times, code, message_cost=0, **options)


@pytest.mark.parametrize(
    ("n", "k", "gain"), [(10, 7, 1.312), (25, 17, 1.561), (100, 69, 1.976), (1000, 682, 2.698)]
)
def test_closed_forms(n, k, gain):
    assert best_k(n) == k
    assert expected_time("uncoded", n) / expected_time("mds", n, k) == pytest.approx(gain, abs=5e-4)


def test_the_limit_of_many_workers():
    n, w = 10**6, scipy.special.lambertw(-np.exp(-2), -1).real
    assert best_k(n) / n == pytest.approx(1 + 1 / w, abs=1e-5) == 0.68216
    assert n * expected_time("mds", n, best_k(n)) == pytest.approx(-w, abs=1e-4)


@pytest.mark.parametrize(
    ("code", "k", "s"), [("uncoded", 12, 0), ("mds", 8, 4), ("repetition", 4, 2)]
)
@pytest.mark.parametrize("mu", [0.5, 3])
def test_the_simulator_agrees_with_them(code, k, s, mu):
    rounds = free(shifted_exponential(50_000, 12, mu, seed=1), code, stragglers=s, pieces=1)
    assert rounds.mean() == pytest.approx(expected_time(code, 12, k, mu), rel=0.01)


def test_fitting_the_model():
    found = stragglers.fit_shifted_exponential(7 * shifted_exponential(5000, 20, 2.5, seed=0))
    assert found == pytest.approx((2.5, 7), rel=0.01)


def test_polarization():
    grid, chances = stragglers.polarize([1, 2, 2, 3], 2)
    assert grid.tolist() == [1, 2, 3]
    np.testing.assert_allclose(16 * chances, [[1, 9, 16], [7, 15, 16]])
    # Two speeds make an erasure channel, whose frozen set the code's own rule gives.
    for n in (8, 16, 64):
        frozen = stragglers.frozen_set([1, 2], n, n // 2)
        assert np.setdiff1d(range(n), frozen).tolist() == data_places(n, n, n // 2).tolist()
    grid, chances = stragglers.polarize(TIMES, 1024)
    np.testing.assert_allclose(chances.mean(axis=0), stragglers.polarize(TIMES, 1)[1][0])
    assert np.mean((chances < 0.01) | (chances > 0.99)) > 0.75


@pytest.mark.parametrize(
    "kind", [codes.RandomMDS, codes.Polar, codes.LT, codes.LDPC, codes.Repetition]
)
def test_a_code_finishes_when_it_first_decodes(kind):
    code = kind(12, 5)
    for times, end in zip(TIMES, code._finish(TIMES), strict=True):
        assert code.decodable(np.flatnonzero(times <= end))
        assert not code.decodable(np.flatnonzero(times < end))


@pytest.mark.parametrize(
    "name", ["repetition", "fractional", "cyclic", "partial", "approximate", "ignore"]
)
def test_a_sum_finishes_when_it_first_combines(name):
    code = sum_code(name, 6, 2)
    pieces = [piece for each in code.duties for piece in (*each.own, *each.extra)]
    arrivals = np.full((30, max(pieces) + 1), np.inf)
    arrivals[:, pieces] = np.random.default_rng(0).random((30, len(pieces)))
    for times, end in zip(arrivals, code.finish(arrivals), strict=True):
        order = np.argsort(times)
        assert code.combine(order[times[order] <= end].tolist())
        assert not code.combine(order[times[order] < end].tolist())


def test_helpers_take_a_sums_copies_in_the_order_that_the_root_asks():
    code = sum_code("repetition", 6, 2)
    for times in 1 + 0.01 * np.random.default_rng(0).random((10, 6)):
        times[slow := times.argsort()[-1]] = 50
        helpers, asked, first = [w for w in times.argsort() if w != slow], {}, {}
        for worker in helpers:
            for place, piece in enumerate(code.wanted(worker, helpers, asked), 1):
                first[piece] = min(first.get(piece, np.inf), times[worker] * place / 8)
        expected = times[helpers].max() + max(first.values())
        assert free(times, "repetition", job="sum", stragglers=2) == pytest.approx(expected)


def test_rounds_worked_out_by_hand():
    times = [[1, 1, 1, 1], [1, 1, 1, 8], [1, 1, 1, np.inf]]
    assert free(times, "uncoded").tolist() == [1, 8, np.inf]
    assert free(times, "perfect") == pytest.approx([1, 4 / 3.125, 4 / 3])
    assert free(times, "speculative").tolist() == [1, 2.5, 2.5]
    assert free(times, "mds", pieces=1) == pytest.approx([4 / 3] * 3)
    assert free(times, "mds", pieces=6) == pytest.approx([1, 1.5, 1.5])  # 16 pieces of 1/4
    assert free(times, "repetition", pieces=6) == pytest.approx([1, 4 / 3, 4 / 3])
    assert free(times, "cyclic").tolist() == [2, 2, 2]
    assert free(times, "auto", job="sum") == pytest.approx([1, 1.102 + 3 / 8, 1 + 3 / 8])
    assert simulate(times, "uncoded", message_cost=0.75) == pytest.approx([1.4, 8.4, np.inf])


def test_help_waits_for_lateness_but_not_in_a_storm():
    calm, slow = [1, 1, 1, 1], [1, 1, 1, 8]
    rounds = free([calm, slow, slow, slow, *[calm] * 4], "mds", pieces=6)
    assert rounds == pytest.approx([1, 1.602, 1.5, 1.5, 1, 1, 1, 1])


def test_a_steady_trickle_of_shares_does_not_put_off_help():
    times = np.tile(1.05 ** np.arange(20), (8, 1))
    assert free(times, "mds", stragglers=5, pieces=12).mean() < 0.8 * times.max()


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("matrix", {"code": "mds", "stragglers": 2, "pieces": 8}),
        ("matrix", {"code": "repetition", "pieces": 8}),
        ("sum", {"stragglers": 2}),
    ],
)
def test_the_simulator_follows_the_round_loop(job, options):
    random = np.random.default_rng(0)
    times = 1 + 0.05 * random.random((120, 12))
    times[10:50] *= np.where(random.random((40, 12)) < 0.04, 4, 1)
    times[60:70, 3] *= 3
    times[80:100] *= 1.06 ** np.arange(12)
    paces = iter(times)
    pool, link = simulated_pool(12, lambda workers: next(paces))
    if job == "sum":
        call = codedla.CodedSum(pool, np.multiply, range(96), **options)
    else:
        call = codedla.CodedMatrix(pool, np.eye(960, 1), **options).dot
    ends = []
    with link.clock():
        for _ in times:
            call(np.ones(1))
            ends.append(link.now)
    rounds = simulate(times, job=job, message_cost=0, **options)
    np.testing.assert_allclose(rounds, np.diff(ends, prepend=0), rtol=1e-6)


SCHEMES = st.sampled_from(["mds", "repetition", "polar", "lt", "cyclic", "partial", "speculative"])


@given(SCHEMES, st.integers(2, 9), st.integers(0, 99), st.sampled_from(["matrix", "sum"]))
def test_no_scheme_beats_the_perfect_balance_or_waits_for_a_straggler(code, n, seed, job):
    times = shifted_exponential(8, n, 0.5, seed)
    times[:4, seed % n] = np.inf
    job = job if code == "repetition" else "matrix"
    rounds = free(times, code, job=job)
    assert np.isfinite(rounds).all()
    assert (rounds >= free(times, "perfect") * (1 - 1e-12)).all()
    assert (simulate(times, code, job=job) > rounds).all()


@pytest.mark.parametrize("job", ["matrix", "sparse", "sum"])
def test_a_recommendation_is_what_it_says_and_runs(pool, job):
    times = shifted_exponential(40, 7, 0.5, seed=0)
    found = plan(times, job=job, memory=2)
    rounds = simulate(times, job=job, **found.arguments)
    assert found.speedup == pytest.approx(simulate(times, "uncoded").mean() / rounds.mean())
    assert found.speedup > 1.1
    if job == "sum":
        driver = codedla.CodedSum(pool, np.multiply, range(56), **found.arguments)
    else:
        driver = codedla.CodedMatrix(pool, np.eye(200), **found.arguments)
    driver.close()
    row = next(r for r in found.to_dict()["schemes"] if r["arguments"] == found.arguments)
    rates = [code["rate"] for code in pool.report().to_dict()["codes"]]
    assert pytest.approx(1 / row["memory"]) in rates
    assert row["memory"] <= 2


def test_the_answer_may_be_not_to_code():
    for times, options in [
        (1 + 0.01 * TIMES, {}),
        (TIMES, {"memory": 1}),
        (TIMES, {"message_cost": 1}),
        (TIMES, {"size": 1e12, "rounds": 3}),
        ([[1.0]], {}),
        (np.zeros((2, 3)), {"message_cost": 0}),
        ([[1, np.inf, np.inf, np.inf]], {"memory": 2}),
    ]:
        found = plan(times, **options)
        assert (found.arguments, found.speedup) == ({"code": "uncoded"}, 1)
        assert "Do not" in str(found)
        json.dumps(found.to_dict(), allow_nan=False)


def test_training_beside_ddp():
    def means(times, model_size):
        found = plan(times, job="training", model_size=model_size, bandwidth=1e9, message_cost=0)
        json.dumps(found.to_dict(), allow_nan=False)
        return found, {row["scheme"]: row["mean"] for row in found.to_dict()["schemes"]}

    # A ring of 5 takes 1.6 s for a gigabyte, of which the backward pass hides 2/3 s.
    found, calm = means([1, 1, 1, 1, 1], 1e9)
    assert calm["DDP"] == pytest.approx(1 + 1.6 - 2 / 3)
    assert calm["pool, 2 parts"] == pytest.approx(1 + 10)
    assert 2.6 < calm["team, 1 part"] == calm["team, 4 parts"] < 3.3
    assert (found.speedup, "Keep DDP" in str(found), "Python:" in str(found)) == (1, True, False)
    found, slow = means([1, 1, 1, 1, 8], 1e6)
    expected = {"DDP": 8, "team, 1 part": 2, "team, 2 parts": 1.5, "team, 4 parts": 1.25}
    assert {name: slow[name] for name in expected} == pytest.approx(expected, 0.01)
    assert found.arguments == {"stragglers": 1}
    assert "Batches(parts=20)" in str(found)
    assert "Keep DDP" in str(means([1, 1, 1, 1, 8], 1e10)[0])
    any_two = list(itertools.permutations([1, 1, 1, 8, np.inf]))
    assert means(any_two, 1e6)[0].arguments == {"stragglers": 2}
    assert "needs 3 ranks" in str(means([1, 8], 1e6)[0])
    assert "too many" in str(means([1, np.inf, np.inf], 1e6)[0])


@pytest.mark.parametrize("job", ["matrix", "sparse", "sum"])
def test_a_team_has_a_majority_and_pays_for_agreeing(job):
    times = [1, 1, 1, 9, 9, 9]
    on_pool, on_team = (plan(times, job=job, memory=6, team=team) for team in (False, True))
    assert on_pool.arguments["stragglers"] > 2 or on_pool.speedup > on_team.speedup
    assert on_team.arguments.get("stragglers", 0) <= 2
    assert plan([1, 1, 1, 9], job=job, team=True).speedup > 3
    assert plan([1e-5, 1e-5, 1e-5, 9e-5], job=job, team=True, message_cost=0).speedup == 1
    if job == "sum":
        assert plan([1, 1, 1, 9], job=job, team=True, model_size=1e10).speedup == 1


def test_a_training_plan_from_the_command_line(tmp_path):
    for rank in range(3):
        lines = [f"{step},{rank},a,{1 + 7 * (step % 3 == rank)}\n" for step in range(9)]
        (tmp_path / f"rank-{rank}.csv").write_text("round,worker,host,seconds\n" + "".join(lines))
    files = " ".join(map(str, sorted(tmp_path.iterdir())))
    assert "--model-size" in in_process(f"plan {files} --job training").output
    done = in_process(f"plan {files} --job training --model-size 1MB --plot {tmp_path}/plan.png")
    assert "Use CodedBackward on a team" in done.output
    assert (tmp_path / "plan.png").exists()


def test_break_even():
    found = plan([[1, 1, 1, 11]], job="sparse", memory=2, size=5e10, message_cost=0)
    assert found.break_even == np.ceil(50 / (11 - 11 / found.speedup)) == 6


@pytest.mark.parametrize(
    "options",
    [
        {"memory": 0.5},
        {"job": "x"},
        {"rounds": 5},
        {"size": -1},
        {"model_size": 9},
        {"model_size": np.inf, "job": "training"},
        {"times": [[np.nan]]},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        plan(**{"times": TIMES, **options})


def test_real_traces_held_out(data):
    for path in data.glob("traces/[ab]*/*.csv"):
        times = stragglers.read_trace(path)
        found = plan(times[::2], memory=2, message_cost=0)
        mean = free(times[1::2], **found.arguments).mean()
        assert mean <= 1.02 * free(times[1::2], "uncoded").mean()
        assert mean <= 1.15 * free(times[1::2], "perfect").mean()


def test_the_command_needs_no_mpi(tmp_path):
    trace = ROOT / "tests/samples/trace-1.csv"
    line = [
        "-m",
        "codedla",
        "plan",
        trace,
        "--json",
        "--plot",
        tmp_path / "p.png",
        "--size",
        "2GiB",
    ]
    found = json.loads(unlaunched(*line, env={"MPI4PY_LIBMPI": "absent"}).stdout)
    stored = json.loads((ROOT / "tests/samples/plan-1.json").read_text())
    assert stored.keys() <= found.keys()
    assert stored["recommendation"].keys() <= found["recommendation"].keys()
    assert stored["schemes"][0].keys() <= found["schemes"][0].keys()
    assert found["recommendation"]["break_even"] > 1
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "command line: --code mds --stragglers" in in_process(f"plan {trace}").output
    assert "must end in .png" in in_process(f"plan {trace} --plot {tmp_path}/p.doc").output


@pytest.mark.parametrize("job", ["matrix", "sparse", "sum"])
def test_shares_follow_steady_speeds_and_not_noise(job):
    noise = np.random.default_rng(0).lognormal(0, 0.01, (40, 10))
    steady = noise * [1.15, *[1] * 9]
    options = {"job": job, "message_cost": 0}
    assert simulate(steady, adapt=False, **options).mean() > 1.1
    assert simulate(steady, **options).mean() < 1.04
    assert (simulate(noise, adapt=False, **options) == simulate(noise, **options)).all()
    assert plan(steady, job=job).speedup > 1.1
    assert "same workers stay slow" not in str(plan(steady, job=job))
    assert "same workers stay slow" in str(plan(steady[:1], job=job))


def test_the_model_of_a_team_knows_when_ranks_share_a_sum():
    from codedla.pools.peers import allreduce, plenary
    from codedla.stragglers import teams

    assert teams.LEAST_BYTES == allreduce.LEAST_BYTES
    assert teams.LEAST_SLICE_BYTES == allreduce.LEAST_SLICE_BYTES
    assert teams.MOST_TABLE_BYTES == plenary.MOST_BYTES
    only_the_link = teams.Costs(0, 0, 0, 0, bandwidth=1)
    assert teams.round_seconds(8, 2**24, costs=only_the_link) == pytest.approx(1.75 * 2**24, 1e-3)
    assert teams.round_seconds(8, 2**15, costs=only_the_link) == pytest.approx(7 * 2**15, 1e-3)
    assert teams.round_seconds(512, 2**15, costs=only_the_link) == pytest.approx(2**25, 1e-2)

import copy
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from launching import unlaunched
from stopping import stop
from support import ROOT, Calls, assert_product, column, frozen, normal, until, worker_pids

import codedla
from codedla import CodedMatrix, LocalPool, RoundTimeout, WorkerError
from codedla.pools import hosts
from codedla.pools.mpi import launcher
from codedla.pools.root import patience

A, X = normal((40, 9)), normal(9)
WORKERS_MODULES = ", ".join(
    f"codedla.drivers.{name}"
    for name in ("matrix.parallel.worker", "sum.tree_worker", "map.worker", "matmul.worker")
)


def fail_late(gate):
    """Worker 0 fails once ``gate`` exists, and says so by removing it."""

    def function(worker, request):
        if worker == 0 and request == "fail":
            (gate.parent / "started").touch()
            while not gate.exists():
                time.sleep(0.005)
            gate.unlink()
            raise KeyError("too late")
        while request == "fail" and not (gate.parent / "started").exists():
            time.sleep(0.005)

    return function


def test_closures_and_what_cannot_be_sent(pool):
    offset = 10
    assert Calls(pool, lambda worker, x: worker + x + offset)(1) == {w: w + 11 for w in range(7)}
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent.*lock"):
        Calls(pool, lambda worker, x: lock)
    with pytest.raises(WorkerError, match="cannot be sent"):
        Calls(pool, lambda worker, x: threading.Lock())()


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), SystemExit(0)])
def test_an_error_is_raised_once_and_the_pool_goes_on(pool, error):
    def function(worker, fail):
        if worker in fail:
            raise error

    calls = Calls(pool, function)
    with pytest.raises(WorkerError, match=type(error).__name__) as caught:
        calls([3])
    assert (caught.value.worker, caught.value.rank, caught.value.host) == (3, 4, hosts.here().host)
    assert "in function" in caught.value.traceback
    assert "in function" in str(caught.value.__cause__)
    with pytest.raises(WorkerError):
        calls(range(7))
    assert len(calls([])) == 7


def test_a_late_error_is_raised_by_the_next_call(pool, tmp_path):
    calls = Calls(pool, fail_late(tmp_path / "gate"))
    calls("fail", needed=6)
    (tmp_path / "gate").touch()
    with pytest.raises(WorkerError, match="too late"):
        calls()
    assert len(calls()) == 7


def test_a_late_error_is_raised_on_closing(tmp_path):
    pool = LocalPool(2, grace=30)
    Calls(pool, fail_late(tmp_path / "gate"))("fail", needed=1)
    (tmp_path / "gate").touch()
    with pytest.raises(WorkerError, match="too late"):
        pool.close()
    pool.close()
    with pytest.raises(ValueError, match="closed"):
        CodedMatrix(pool, A)


def test_killed_workers_are_stragglers_up_to_a_point(caplog):
    with LocalPool(4) as pool:
        pids, coded = worker_pids(pool), CodedMatrix(pool, A, stragglers=2, pieces=1, adapt=False)
        for pid in pids[:2]:
            os.kill(pid, signal.SIGKILL)
            assert_product(coded @ X, A, X)
        assert_product(CodedMatrix(pool, A, stragglers=2) @ X, A, X)
        assert "worker 1 (rank 2" in caplog.text
        os.kill(pids[2], signal.SIGKILL)
        with pytest.raises(WorkerError, match=r"worker 0 .*worker 2 .* died"):
            coded @ X
        assert coded.estimate(X, 60)[1] == 1  # only parity is left
        assert column(pool, "dead").tolist() == [True, True, True, False]


def test_a_crash_is_no_straggler():
    with LocalPool(2) as pool, pytest.raises(WorkerError, match="exit status 7"):
        Calls(pool, lambda worker, x: worker or os._exit(7))()


def test_frozen_workers_block_nothing_and_serve_again(pool):
    wide, x = normal((8, 300_000)), normal(300_000)
    pids, coded = worker_pids(pool), CodedMatrix(pool, wide, stragglers=2)
    before = column(pool, "late_rounds")
    with frozen(pids[:2]):
        for number in range(20):
            assert_product(coded @ (x + number), wide, x + number)
    assert (column(pool, "late_rounds") - before)[:2].tolist() == [20, 20]
    with frozen(pids[2:4]):
        assert_product(coded @ x, wide, x)


def test_set_up_times_out_and_closing_ends_a_frozen_worker(monkeypatch):
    with LocalPool(3, timeout=1, grace=0.1) as pool:
        pids = worker_pids(pool)
        monkeypatch.setattr(patience, "LEAST_SETUP_TIMEOUT", 0)
        stop(pids[1:])  # one more than it can do without
        with pytest.raises(RoundTimeout, match=r"set-up timed out .* worker 1 .* worker 2 "):
            CodedMatrix(pool, A)
    assert not any(map(psutil.pid_exists, pids))


def test_a_stuck_round_warns(pool, monkeypatch, caplog):
    monkeypatch.setattr(patience, "WARN_SECONDS", 0.3)
    pids, coded = worker_pids(pool), CodedMatrix(pool, A, code="uncoded")
    with ThreadPoolExecutor() as threads:
        with frozen(pids[5:6]):
            answer = threads.submit(coded.dot, X)
            until(lambda: "for worker 5 (rank 6" in caplog.text)
        assert_product(answer.result(), A, X)


def test_threads_may_share_a_pool(pool):
    coded, vectors = CodedMatrix(pool, A), list(normal((60, 9)))
    with ThreadPoolExecutor(4) as threads:
        for x, y in zip(vectors, threads.map(coded.dot, vectors), strict=True):
            assert_product(y, A, x)


def test_an_interrupted_wait_leaves_the_pool_usable(pool, request):
    pids, coded = worker_pids(pool), CodedMatrix(pool, A, code="uncoded")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with frozen(pids[:1]):
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            coded @ X
    assert_product(coded @ -X, A, -X)


def test_emulation_takes_one_row_for_each_round():
    with LocalPool(2, emulate=[[np.inf, 0], [0, np.inf], [0, np.inf]]) as pool:
        calls = Calls(pool, lambda worker, x: None)
        assert [list(calls(needed=1)) for _ in range(5)] == [[1], [0], [0], [1], [0]]
        report = pool.report().to_dict()
    assert (report["emulated"], report["rounds"], report["overruns"]) == (True, 5, 5)


def test_a_slow_workers_first_pieces_count():
    with LocalPool(3, emulate=[0.3, 0.3, 0.9]) as pool:
        assert_product(CodedMatrix(pool, A, pieces=12) @ X, A, X)
        used = column(pool, "used_pieces")
    assert 0 < used[2] < 7 < used[0]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"workers": 0}, ValueError),
        ({"workers": 10**6}, ValueError),
        ({"workers": 2.0}, TypeError),
        ({"timeout": 0}, ValueError),
        ({"timeout": "1"}, TypeError),
        ({"grace": -1}, ValueError),
        ({"emulate": [1, 1, 1]}, ValueError),
        ({"emulate": [1, np.nan]}, ValueError),
        ({"emulate": "trace.csv"}, TypeError),
        ({"main": 3}, TypeError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        codedla.run(**{"main": print, "workers": 2, **arguments})


def test_pools_copy_as_themselves_and_leak_nothing(pool):
    assert copy.copy(pool) is pool
    assert copy.deepcopy([pool])[0] is pool
    me = psutil.Process()
    before = me.num_fds(), len(me.children())
    with pytest.raises(ZeroDivisionError):
        codedla.run(lambda pool: 1 / 0, workers=2)
    LocalPool(1)  # dropped without being closed
    assert (me.num_fds(), len(me.children())) == before


def test_a_plain_script_runs_once_and_starts_no_mpi(tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, codedla\n"
        "assert not {'numpy', 'scipy'} & set(sys.modules)\n"
        "print(codedla.run(lambda pool: pool.workers >= 4), 'mpi4py.MPI' in sys.modules)\n"
    )
    done = unlaunched(tmp_path / "job.py", env={"SLURM_NTASKS": "8", "SLURM_PROCID": "0"})
    assert (done.stdout, done.stderr) == ("True False\n", "")


@pytest.mark.parametrize(
    ("code", "unloaded"),
    [
        ("import codedla", "numpy"),
        ("from codedla.cli import _codedla; _codedla(['--help'], standalone_mode=False)", "numpy"),
        ("from codedla import *", "pyarrow lithops"),
        (f"import {WORKERS_MODULES}", "scipy"),
    ],
    ids=["import", "help", "all", "workers"],
)
def test_imports_are_light(code, unloaded):
    loaded = unlaunched("-c", f"{code}; import sys; print(*sys.modules)").stdout.split()
    assert not {"mpi4py", "torch", "sklearn", "pandas", "matplotlib", *unloaded.split()} & set(
        loaded
    )


def test_workers_end_with_a_killed_root():
    script = "import os, codedla; pool = codedla.LocalPool(2); os.kill(os.getpid(), 9)"
    assert unlaunched("-c", script, status=None).stderr == ""


def test_a_report_keeps_every_field_of_format_1(pool):
    def fields(value):
        if isinstance(value, dict):
            return {(key, *field) for key, inner in value.items() for field in fields(inner)}
        return fields(value[0]) if isinstance(value, list) else {(type(value),)}

    CodedMatrix(pool, A) @ X
    stored = json.loads((ROOT / "tests/samples/report-1.json").read_text())
    now = json.loads(json.dumps(pool.report().to_dict(), allow_nan=False))
    assert fields(stored) <= fields(now)
    assert now["format_version"] == stored["format_version"]
    assert "code mds, rate" in str(pool.report())


def test_one_of_a_thing_is_singular():
    with LocalPool(2) as pool:
        CodedMatrix(pool, A, pieces=1) @ X
        assert "1 round on 2 workers" in str(pool.report())
        assert "1 straggler, 1 piece a worker" in str(pool.report())
        pool.resize(1)
        assert repr(pool) == "<LocalPool of 1 worker>"


def test_shares_of_cores():
    def shares(*cores, **fields):
        here = hosts.here()._replace(**{"quota": np.inf, "neighbours": 1, **fields})
        return hosts.core_shares([here._replace(cores=frozenset(c)) for c in cores])

    assert shares(range(8), range(8)) == [4, 4]
    assert shares(range(4), range(4), range(4, 8)) == [2, 2, 4]
    assert shares(range(8), range(8), quota=2) == [1, 1]
    assert shares(range(8), neighbours=16) == [0.5]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_NTASKS=4 SLURM_PROCID=0", None),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_ID=4294967290", None),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_ID=0 SLURM_PTY_PORT=5", None),
        ("SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_ID=0", (2, 4)),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMI_RANK=3 PMI_SIZE=8 MPI_LOCALNRANKS=4", (3, 8)),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3", (1, 3)),
    ],
)
def test_launchers(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    launch = launcher.detect()
    assert (launch and launch[1:]) == expected

"""Run by every rank, under ``mpiexec -n 5 python -m pytest --with-mpi``."""

import contextlib
import os
import sys

import numpy as np
import pytest
import threadpoolctl
from mpi4py import MPI
from support import Calls, assert_product, normal

import codedla
from codedla.pools import hosts
from codedla.pools.mpi import link

pytestmark = pytest.mark.mpi(min_size=5)
WORLD = MPI.COMM_WORLD
A, X = normal((50, 400)), normal((400, 400))


def product(pool):
    assert_product(codedla.CodedMatrix(pool, A, stragglers=pool.workers - 1) @ X, A, X)
    return pool.workers


def on_root(value, comm=WORLD):
    return value if comm.rank == 0 else None


def test_the_root_gets_the_value():
    assert codedla.run(product) == on_root(WORLD.size - 1)
    assert codedla.run(product, workers=2) == on_root(2)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"main": lambda pool: 1 / 0}, ZeroDivisionError),
        ({"main": lambda pool: codedla.run(print)}, ValueError),
        ({"main": None}, TypeError),
        ({"workers": 99}, ValueError),
        ({"emulate": [1.0]}, ValueError),
        ({"emulate": [np.inf] * (WORLD.size - 1), "timeout": 0.1}, codedla.RoundTimeout),
    ],
)
def test_the_root_gets_the_exception_and_the_rest_carry_on(options, error):
    options = {"main": product, **options}
    if WORLD.rank == 0:
        with pytest.raises(error):
            codedla.run(**options)
    else:
        assert codedla.run(**options) is None


def test_a_workers_error_names_it_and_the_pool_goes_on():
    def main(pool):
        calls = Calls(pool, lambda worker, x: 1 / (worker - x))
        with pytest.raises(codedla.WorkerError, match="ZeroDivisionError") as caught:
            calls(2)
        return caught.value.rank, caught.value.host, calls(-1)[1]

    assert codedla.run(main) == on_root((3, hosts.here().host, 0.5))


def test_a_worker_that_is_interrupted_is_no_straggler():
    def interrupt(worker, request):
        if worker == 1:
            raise KeyboardInterrupt

    expected = {0: codedla.WorkerError, 2: KeyboardInterrupt}.get(WORLD.rank)
    with pytest.raises(expected) if expected else contextlib.nullcontext():
        codedla.run(lambda pool: Calls(pool, interrupt)(), comm=WORLD)


def test_workers_borrow_the_roots_changes_and_keep_the_rest(monkeypatch):
    def look(x, part):
        assert os.environ["OWN"] != "0"
        return (os.getcwd(), sys.path[0], os.environ["CHANGED"]) == ("/", "later", "root")

    def main(pool):
        with monkeypatch.context() as patch:
            patch.chdir("/")
            patch.syspath_prepend("later")
            patch.setenv("CHANGED", "root")
            return codedla.CodedSum(pool, look, range(8))(0)

    for name in ("OWN", "CHANGED"):
        monkeypatch.setenv(name, str(WORLD.rank))
    before = os.getcwd(), list(sys.path), dict(os.environ)
    assert codedla.run(main) == on_root(8)
    assert (os.getcwd(), sys.path, dict(os.environ)) == before


@pytest.mark.parametrize(
    ("vendor", "build", "variable"),
    [
        (("MPICH", (4, 3, 2)), "ch4:ofi", "UNRELATED"),
        (("MPICH", (5, 0, 0)), "ch3:nemesis", "UNRELATED"),
        (("MPICH", (5, 0, 0)), "ch4:ofi --disable-cma", "UNRELATED"),
        (("MPICH", (5, 0, 0)), "ch4:ofi", "MPICH_CH4_CMA_ENABLE"),
        (("Intel MPI", (2021, 9, 0)), "ch4", "UNRELATED"),
    ],
)
def test_an_mpi_not_known_to_be_safe_gets_chunks(monkeypatch, vendor, build, variable):
    monkeypatch.setattr(MPI, "get_vendor", lambda: vendor)
    monkeypatch.setattr(MPI, "Get_library_version", lambda: build)
    monkeypatch.setenv(variable, "0")
    assert not link.single_copy()


def test_an_unknown_error_is_no_death():
    with pytest.raises(MPI.Exception):
        link.MpiLink(MPI.COMM_SELF).note_death(0, MPI.Exception(MPI.ERR_UNKNOWN))


def test_a_single_rank_or_no_communicator():
    with pytest.raises(ValueError, match="single rank"):
        codedla.run(product, comm=MPI.COMM_SELF)
    with pytest.raises(ValueError, match="COMM_NULL"):
        codedla.run(product, comm=WORLD.Split(MPI.UNDEFINED))
    with pytest.raises(TypeError, match="comm"):
        codedla.run(product, comm=0)


def test_sub_communicators_beside_the_users_messages():
    half = WORLD.Split(WORLD.rank % 2, -WORLD.rank)
    after, box = (half.rank + 1) % half.size, np.zeros(1)
    pending = half.Irecv(box, MPI.ANY_SOURCE, MPI.ANY_TAG)
    early = [WORLD.Isend(np.full(1, tag), (WORLD.rank + 1) % WORLD.size, tag) for tag in range(4)]
    assert codedla.run(product, comm=half) == on_root(half.size - 1, half)
    assert codedla.run(product, comm=WORLD) == on_root(WORLD.size - 1)
    assert not pending.Test()
    WORLD.Barrier()
    half.Send(np.full(1, 7.0), after)
    pending.Wait()
    assert box == 7
    for tag in range(4):
        WORLD.Recv(got := np.zeros(1, int), MPI.ANY_SOURCE, tag)
        assert got == tag
    MPI.Request.Waitall(early)
    half.Free()


@pytest.mark.parametrize("chosen", [False, True])
def test_blas_threads_fit_the_cores_unless_chosen(monkeypatch, chosen):
    def main(pool):
        return {hosts.blas_threads(), *Calls(pool, lambda w, x: hosts.blas_threads())().values()}

    for name in hosts.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    if chosen:
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "64")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(2 * WORLD.size)), False)
    monkeypatch.setattr(hosts, "_quota", lambda: np.inf)
    with threadpoolctl.threadpool_limits(3):
        assert codedla.run(main) == on_root({3 if chosen else 2})
        assert hosts.blas_threads() == 3
    assert "OMP_NUM_THREADS" not in os.environ

"""Sums over trees of workers."""

import itertools
import os
import signal

import numpy as np
import pytest
from launching import NO_SINGLE_COPY, program
from support import column, frozen, normal, settle, silent, worker_pids

import codedla
from codedla import CodedSum
from codedla.codes.gradient.tree import Tree


@pytest.mark.parametrize(("workers", "fanout", "s"), [(12, 3, 1), (39, 3, 2), (7, 2, 1), (5, 4, 2)])
def test_each_part_outlasts_any_s_children(workers, fanout, s):
    tree = Tree(workers, s, np.arange(120 * fanout).reshape(fanout, -1).tolist())
    assert sorted(tree.nodes) == list(range(workers))
    for worker, node in tree.nodes.items():
        assert len(node.children) <= fanout
        for part, holders in node.holders.items():
            assert worker in holders or len(set(holders)) > s
            assert all(part in tree.nodes[child].holders for child in set(holders) - {worker})


def test_a_calm_round_is_shared_evenly():
    tree, counts = Tree(12, 1, np.arange(96).reshape(3, -1).tolist()), np.zeros(12)
    for top in range(3):
        np.add.at(counts, [holders[0] for holders in tree.nodes[top].holders.values()], 1)
    assert (counts == 8).all()


@pytest.mark.parametrize("code", ["auto", "cyclic", "partial"])
@pytest.mark.parametrize(("fanout", "parts"), [(2, 50), (3, 2), (3, 21), (9, 10)])
def test_any_one_may_be_silent(pool, code, fanout, parts):
    def func(x, part):
        return x["a"] * part, np.float32(part)

    with CodedSum(pool, func, range(parts), fanout=fanout, code=code) as f:
        for lost in [(), *itertools.combinations(range(7), 1)]:
            with silent(pool, lost):
                ints, single = f({"a": np.array([1, 3])})
            assert ints.tolist() == [sum(range(parts)), 3 * sum(range(parts))]
            assert (single, single.dtype) == (sum(range(parts)), np.float32)


def test_the_root_moves_only_its_childrens_vectors(pool):
    x = normal(2**16)
    with CodedSum(pool, np.multiply, range(14), fanout=2, stragglers=0) as f:
        settle(pool)
        before, used = pool.report().to_dict(), column(pool, "used_pieces")
        np.testing.assert_allclose(f(x), 91 * x)
    for name in ("bytes_sent", "bytes_received"):
        assert (pool.report().to_dict()[name] - before[name]) // x.nbytes == 2
    assert np.flatnonzero(column(pool, "used_pieces") - used).tolist() == [0, 1]


def test_an_error_in_a_leaf_is_raised():
    with codedla.LocalPool(4, timeout=60) as pool:
        leaf = worker_pids(pool)[3]
        f = CodedSum(pool, lambda x, _: x / (os.getpid() - leaf), range(8), fanout=2, stragglers=0)
        with pytest.raises(codedla.WorkerError, match=r"worker 3 .*ZeroDivision"):
            f(1)


def test_too_many_lost_are_named():
    with codedla.LocalPool(6, timeout=60, grace=0.1) as pool:
        pids, f = worker_pids(pool), CodedSum(pool, np.multiply, range(24), fanout=2)
        pool._root.settings = pool._root.settings._replace(timeout=0.5)
        with frozen(pids[1:4]), pytest.raises(codedla.RoundTimeout) as caught:
            f(1)
        assert caught.value.workers == [1, 2, 3]
        pool._root.settings = pool._root.settings._replace(timeout=60)
        assert f(1) == 276
        for pid in pids[1:4]:
            os.kill(pid, signal.SIGKILL)
        with pytest.raises(codedla.WorkerError, match="died"):
            f(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fanout": 1}, "at least 2"),
        ({"fanout": 2, "stragglers": 2}, "less than fanout"),
        ({"fanout": 2, "code": "ignore"}, "exact code"),
    ],
)
def test_refusals(pool, options, message):
    with pytest.raises(ValueError, match=message):
        CodedSum(pool, np.multiply, range(9), **options)


@pytest.mark.launches
@pytest.mark.parametrize("env", [{}, NO_SINGLE_COPY], ids=["default", "two-copy"])
def test_twelve_workers_with_a_frozen_child_at_each_parent(env):
    done = program("tree", 13, env=env)
    assert (done.stdout, done.stderr) == ("done\n", "")

"""The compiled kernels beside their fastest peers on one thread, and then on two threads.

A "pass" is one in-place ``x *= c`` over the same array.
"""

import math
import statistics
import warnings
from collections.abc import Callable
from functools import partial

import fht_cpu
import flint
import galois
import numpy as np
import threadpoolctl
from harness import at_least, at_most, header, row, side_by_side

import codedla
from codedla.codes import FiniteReedSolomon, Polar, RandomMDS, ReedSolomon
from codedla.codes.code import Code

SHAPES = [(16, 2**20), (256, 2**16), (1024, 2**12), (16384, 256)]
random = np.random.default_rng(0)


def numpy_butterfly(x: np.ndarray) -> np.ndarray:
    """The usual vectorised transform along the first axis."""
    n, half = len(x), 1
    while half < n:
        pairs = x.reshape(n // (2 * half), 2, -1)
        x = np.stack([pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]], axis=1).reshape(
            x.shape
        )
        half *= 2
    return x


def against_numpy() -> None:
    header("`fwht` of", "times faster than a NumPy butterfly")
    for shape, target in (((2**20,), 10), ((256, 65536), 5)):
        x = random.standard_normal(shape)
        np.testing.assert_allclose(codedla.fwht(x, 0), numpy_butterfly(x), atol=1e-9)
        ours, theirs = side_by_side(
            [lambda x=x: codedla.fwht(x, 0), lambda x=x: numpy_butterfly(x)]
        )
        row(shape, at_least(theirs / ours, target))


def vectors() -> None:
    header("in-place `fwht`, 2^10 to 2^24", "time over fht-cpu's: geometric mean", "worst size")
    for dtype in (np.float32, np.float64):
        ratios = []
        for power in range(10, 25):
            x = random.integers(-1, 2, 2**power).astype(dtype)
            np.testing.assert_array_equal(codedla.fwht(x), fht_cpu.fht(x.copy()))
            x[:] = 0  # or repeating it would overflow
            calls = [lambda x=x: codedla.fwht(x, out=x), lambda x=x: fht_cpu.fht(x)]
            ours, theirs = side_by_side(calls, repeat=max(1, 2**21 >> power))
            ratios.append(ours / theirs)
        row(
            dtype.__name__,
            at_most(statistics.geometric_mean(ratios), 1),
            at_most(max(ratios), 1.15),
        )


def columns() -> None:
    header("in-place `fwht` down the columns of", "times faster than fht-cpu", "passes")
    for shape, passes in zip(SHAPES, (1.5, 2.2, 2.5, 2.5), strict=True):
        x = random.integers(-1, 2, shape).astype(float)
        np.testing.assert_array_equal(codedla.fwht(x, 0), fht_cpu.fht(x.copy(), 0, num_threads=1))
        calls = [
            lambda x=x: codedla.fwht(x, 0, out=x),
            lambda x=x: np.multiply(x, 1 / math.sqrt(len(x)), out=x),
        ]
        ours, one_pass = side_by_side(calls, turns=21)
        (theirs,) = side_by_side([lambda x=x: fht_cpu.fht(x, 0, num_threads=1)], turns=5)
        row(shape, at_least(theirs / ours, 7), at_most(ours / one_pass, passes))


def numpy_polar(y: np.ndarray, known: np.ndarray, data: np.ndarray, found: list) -> np.ndarray:
    """Successive decoding. Appends the data to ``found``, and returns the whole codeword."""
    if not data.any():
        return np.zeros_like(y)
    if len(y) == 1:
        found.append(y[0])
        return y
    (low, high), (has_low, has_high), (left, right) = (np.split(v, 2) for v in (y, known, data))
    a = numpy_polar((low + high) / 2, has_low & has_high, left, found)
    b = numpy_polar(np.where(has_low[:, None], low - a, a - high), has_low | has_high, right, found)
    return np.concatenate([a + b, a - b])


def decodable_pattern(code: Code) -> list[int]:
    while not code.decodable(known := sorted(random.permutation(code.n)[code.n // 4 :].tolist())):
        pass
    return known


def polar_case(n: int, length: int, passes: float) -> None:
    code, data = Polar(n, n // 2), random.standard_normal((n // 2, length))
    coded, known = code.encode(data), decodable_pattern(code)
    blocks = {index: coded[index] for index in known}
    mask, places = np.isin(np.arange(n), known), np.isin(np.arange(n), code._parts[0].places)

    def peer() -> np.ndarray:
        numpy_polar(coded, mask, places, found := [])
        return np.array(found)

    for decoded in (code.decode(blocks), peer()):
        np.testing.assert_allclose(decoded, data, atol=1e-9)
    ours, theirs = side_by_side([lambda: code.decode(blocks), peer], turns=5)
    plan, rows = code._plan(np.array(known)), list(blocks.values())
    calls = [lambda: plan.run(data, rows), lambda: np.multiply(coded, -1.0, out=coded)]
    kernel, one_pass = side_by_side(calls, turns=21)
    row((n, length), at_least(theirs / ours, 4), at_most(kernel / one_pass, passes))


def polar() -> None:
    header(
        "polar decode, rate 1/2, a quarter erased", "times faster than NumPy", "the kernel's passes"
    )
    for shape, passes in zip(SHAPES, (2.5, 4, 4), strict=False):
        polar_case(*shape, passes)
    header("polar decode of scalar replies, with planning", "ms", "ns for each n log2 n")
    for n in (256, 1024, 4096, 16384, 65536):
        code, data = Polar(n, n // 2), random.standard_normal(n // 2)
        coded = code.encode(data)
        blocks = {index: coded[index] for index in decodable_pattern(code)}
        np.testing.assert_allclose(code.decode(blocks), data, atol=1e-9)
        (seconds,) = side_by_side([lambda code=code, blocks=blocks: code.decode(blocks)])
        row(f"n = {n}", 1e3 * seconds, 1e9 * seconds / (n * math.log2(n)))


def real_case(kind: type, k: int) -> None:
    lost = round(k / 5)
    code, data = kind(k + lost, k), random.standard_normal((k, 10**5))
    missing = np.sort(random.permutation(k)[:lost])
    known = np.setdiff1d(np.arange(code.n), missing)
    Y, G = code.encode(data)[known], code.encode(np.eye(k))[known]
    blocks = dict(zip(known.tolist(), Y, strict=True))

    def recover() -> np.ndarray:
        plan, out = code._plan(known), np.empty((lost, Y.shape[1]))
        plan.run(out, [blocks[index] for index in plan.reads])
        return out

    np.testing.assert_allclose(recover(), data[missing], atol=1e-9)
    ours, whole, theirs = side_by_side(
        [recover, lambda: code.decode(blocks), lambda: np.linalg.inv(G) @ Y]
    )
    row(f"{kind.__name__}, k = {k}", at_least(theirs / ours, 3), theirs / whole)


def error_case(kind: type, k: int, fault: str) -> None:
    lost, errors = round(k / 5), 2
    code, data = kind(k + lost + 2 * errors, k), random.integers(0, 65537, (k, 10**5))
    coded = code.encode(data)
    order = random.permutation(k).tolist()
    blocks = {index: coded[index] for index in range(code.n) if index not in order[:lost]}
    clean = {index: blocks[index] for index in list(blocks)[:k]}
    for index in order[lost : lost + errors]:
        blocks[index] = blocks[index].copy()
        blocks[index][slice(None) if fault == "whole blocks" else random.integers(10**5)] += 1
    np.testing.assert_allclose(code.decode(blocks, errors=errors), data, atol=1e-5)
    ours, erasures = side_by_side(
        [lambda: code.decode(blocks, errors=errors), lambda: code.decode(clean)]
    )
    row(f"{kind.__name__}, k = {k}, {fault}", at_most(ours / erasures, 2))


def real() -> None:
    header(
        "blocks of 10^5, a fifth missing", "times faster than `inv(G) @ Y`", "with copying the rest"
    )
    for kind, k in ((RandomMDS, 50), (RandomMDS, 200), (ReedSolomon, 12), (ReedSolomon, 50)):
        real_case(kind, k)
    header("the same, with 2 wrong blocks", "time over the erasure decode's")
    for kind, k in ((ReedSolomon, 12), (ReedSolomon, 50), (FiniteReedSolomon, 50)):
        for fault in ("whole blocks", "single entries"):
            error_case(kind, k, fault)


def finite() -> None:
    """The peers solve for the missing blocks only, on arrays that are converted beforehand."""
    n, k, prime = 1024, 768, 65537
    code, data = FiniteReedSolomon(n, k), random.integers(0, prime, (k, 1024))
    coded, G = code.encode(data), code.encode(np.eye(k, dtype=int))
    known = np.sort(random.permutation(n)[:k])
    plain, parity, missing = known[known < k], known[known >= k], np.setdiff1d(range(k), known)
    blocks = {int(index): coded[index] for index in known}
    parts = G[parity][:, missing], G[parity][:, plain], coded[plain], coded[parity]
    a, b, x, y = (flint.nmod_mat(part.tolist(), prime) for part in parts)
    c, d, u, v = map(galois.GF(prime), parts)
    calls = [
        lambda: code.decode(blocks),
        lambda: a.solve(y - b * x),
        lambda: np.linalg.inv(c) @ (v - d @ u),
    ]
    np.testing.assert_array_equal(calls[0](), data)
    np.testing.assert_array_equal([[int(e) for e in r] for r in calls[1]().tolist()], data[missing])
    np.testing.assert_array_equal(np.asarray(calls[2]()), data[missing])
    ours, *peers = side_by_side(calls, turns=3)
    header("finite-field decode", "times faster than python-flint", "than galois")
    row("(1024, 768), blocks of 1,024", *(at_least(peer / ours, 5) for peer in peers))


def threads_case(name: str, call: Callable[[], np.ndarray]) -> None:
    blas = threadpoolctl.ThreadpoolController()

    def twenty_calls(count: int) -> np.ndarray:
        with blas.limit(limits=count):
            for _ in range(19):
                call()
            return call()

    np.testing.assert_array_equal(twenty_calls(1).copy(), twenty_calls(2))
    one, two = side_by_side([partial(twenty_calls, 1), partial(twenty_calls, 2)], turns=15)
    row(name, 1e3 * one / 20, at_least(one / two, 1.6))


def threads() -> None:
    header("on 8 MiB", "ms on one thread", "times faster on two")
    for shape, axis in (((2**20,), 0), ((256, 4096), 0), ((1024, 1024), 1)):
        x, out = random.standard_normal(shape), np.empty(shape)
        transform = partial(codedla.fwht, x, axis, out=out, workers=-1)
        threads_case(f"`fwht` of {shape}, axis {axis}", transform)
    for code in (ReedSolomon(16, 12), RandomMDS(64, 48), Polar(64, 32), FiniteReedSolomon(64, 48)):
        data = random.integers(0, 65537, (code.k, 2**20 // code.n))
        data = data if isinstance(code, FiniteReedSolomon) else data.astype(float)
        coded = code.encode(data)
        blocks = {index: coded[index] for index in decodable_pattern(code)}
        threads_case(f"`{code}.encode`", partial(code.encode, data))
        threads_case(f"`{code}.decode`", partial(code.decode, blocks))


if __name__ == "__main__":
    import sys

    import numba

    numba.set_num_threads(1)
    warnings.filterwarnings("ignore", "Array is not F-contiguous")
    parts = {f.__name__: f for f in (against_numpy, vectors, columns, polar, real, finite, threads)}
    with threadpoolctl.threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()

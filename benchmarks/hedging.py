"""ResNet-20 under open-loop load, beside hedged requests in plain mpi4py, on 5 workers.

Requests of 4 images arrive at random, whether or not the last has been answered. One worker is
stopped for 80 ms in every 100.
"""

import argparse
import os
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from harness import header, require_data, row, stopping, under_mpiexec

import codedla

K, WORKERS, REQUESTS, WARM_UP = 4, 5, 1000, 100
_END = 1 << 14  # a tag beyond those of the images


class Dispatcher:
    """Free workers take the next image. One that is ``delay`` late is sent to a second worker.

    Those copies are kept within a ``budget``, as a share of the images so far.
    """

    def __init__(self, comm: Any, images: np.ndarray, delay: float, budget: float) -> None:
        self.comm, self.images, self.delay, self.budget = comm, images, delay, budget
        self.queue: deque[int] = deque()
        self.free = deque(range(1, comm.size))
        self.running: dict[int, tuple[int, float, Any]] = {}  # by worker
        self.hedged: set[int] = set()
        self.classes = np.full(len(images), -1)
        self.answered = np.zeros(len(images))
        self.seconds: list[float] = []  # from each send to its reply

    def serve(self, arrivals: np.ndarray) -> np.ndarray:
        start, arrived = time.perf_counter(), 0
        while arrived < len(arrivals) or self.queue or self.running:
            now = time.perf_counter() - start
            while arrived < len(arrivals) and arrivals[arrived] <= now:
                self.queue += range(K * arrived, K * arrived + K)
                arrived += 1
            self.receive(now)
            self.hedge(now, K * arrived)
            self.send(now)
            os.sched_yield()
        return self.answered.reshape(-1, K).max(1) - arrivals

    def receive(self, now: float) -> None:
        logits = np.empty(10, np.float32)
        for worker in [each for each in self.running if self.comm.Iprobe(each)]:
            self.comm.Recv(logits, worker)
            image, sent, request = self.running.pop(worker)
            request.Wait()
            self.free.append(worker)
            self.seconds.append(now - sent)
            if self.classes[image] < 0:
                self.classes[image], self.answered[image] = logits.argmax(), now

    def hedge(self, now: float, images: int) -> None:
        for image, sent, _ in self.running.values():
            late = now - sent > self.delay and image not in self.hedged
            if late and len(self.hedged) < self.budget * images:
                self.hedged.add(image)
                self.queue.appendleft(image)

    def send(self, now: float) -> None:
        while self.queue and self.free:
            if self.classes[image := self.queue.popleft()] < 0:
                worker = self.free.popleft()
                self.running[worker] = image, now, self.comm.Isend(self.images[image], worker)


def work(comm: Any, model: Any) -> None:
    import torch
    from mpi4py import MPI

    image, status = np.empty((1, 3, 32, 32), np.float32), MPI.Status()
    while True:
        request = comm.Irecv(image, 0)
        while not request.Test(status):
            os.sched_yield()  # a blocking call would starve the ranks that share its core
        if status.tag == _END:
            return
        with torch.no_grad():
            comm.Send(model(torch.from_numpy(image)).numpy(), 0)


class Trial:
    def __init__(self, task: Any, code: Any, victim: int, rate: float) -> None:
        self.code, self.victim = code, victim
        self.arrivals = np.random.default_rng(0).exponential(1 / rate, REQUESTS).cumsum()
        rows = np.arange(K * REQUESTS) % len(task.images)
        self.images, self.classes = task.images[rows].copy("C"), task.classes[rows]
        self.delay = np.inf
        self.outcome: tuple[np.ndarray, np.ndarray, float]  # latencies, classes, share guessed

    def plain(self, comm: Any, budget: float) -> None:
        """The delay is that which spends the whole budget when nobody is stopped."""
        calm = Dispatcher(comm, self.images[: K * WARM_UP], np.inf, 0)
        calm.serve(self.arrivals[:WARM_UP])
        self.delay = float(np.quantile(calm.seconds[K * WARM_UP // 2 :], 1 - self.code.extra_cost))
        dispatcher = Dispatcher(comm, self.images, self.delay, budget)
        with stopping(self.victim):
            self.outcome = dispatcher.serve(self.arrivals), dispatcher.classes, 0.0
        for worker in range(1, comm.size):
            comm.Send(np.empty(0, np.float32), worker, _END)

    def coded(self, pool: Any, model: Any, **options: Any) -> None:
        def call(images: np.ndarray) -> tuple[Any, float]:
            return served.call(images), time.perf_counter()

        served = codedla.CodedMap(pool, model, deadline=2 * self.delay, **options)
        requests = self.images.reshape(REQUESTS, K, 3, 32, 32)
        for images in requests[:WARM_UP]:
            served(images)
        with stopping(self.victim), ThreadPoolExecutor(32) as threads:
            due, calls = time.perf_counter() + self.arrivals, []
            for moment, images in zip(due, requests, strict=True):
                time.sleep(max(0, moment - time.perf_counter()))
                calls.append(threads.submit(call, images))
            outputs, ends = zip(*(each.result() for each in calls), strict=True)
        ys, guessed = map(np.concatenate, zip(*outputs, strict=True))
        self.outcome = ends - due, ys.argmax(1), guessed.mean()

    def show(self, name: str, inferences: int, parity: float) -> None:
        latencies, classes, guessed = self.outcome
        extra = inferences / (K * (REQUESTS + WARM_UP)) - 1 + parity
        percents = (f"{100 * x:.1f}" for x in (extra, np.mean(classes == self.classes), guessed))
        row(name, *(1e3 * np.quantile(latencies, [0.5, 0.99, 0.999])).tolist(), *percents)


def main(options: argparse.Namespace) -> None:
    import classifiers
    from mpi4py import MPI

    from codedla.torch import LearnedCode, learn_code

    comm = MPI.COMM_WORLD
    sys.excepthook = lambda *error: (sys.__excepthook__(*error), comm.Abort(1))
    pids, model = comm.allgather(os.getpid()), classifiers.counted_resnet20()
    trial = code = None
    if comm.rank == 0:
        task = classifiers.cifar10()
        if options.code:
            code = LearnedCode.load(options.code, task.model)
        else:
            code = learn_code(task.model, task.inputs, held_out=task.held_out, k=K, steps=300)
        trial = Trial(task, code, pids[2], options.rate)
        columns = "median, ms", "99th", "99.9th", "extra work, %", "right, %", "reconstructed, %"
        header("ResNet-20, served by", *columns)
    ready = comm.Ibarrier()
    while not ready.Test():
        time.sleep(0.05)
    cost = comm.bcast(code and code.extra_cost)
    schemes = {
        "mpi4py, hedged": cost,
        "CodedMap": {},
        "CodedMap, learned code": {"code": code},
        "CodedMap, learned code, threshold 0.95": {"code": code, "threshold": 0.95},
    }
    for name, setting in schemes.items():
        classifiers.Counter.images = 0
        if isinstance(setting, dict):
            codedla.run(partial(Trial.coded, trial, model=model, **setting), grace=30)
        elif comm.rank == 0:
            trial.plain(comm, setting)
        else:
            work(comm, model)
        counts = comm.gather(classifiers.Counter.images)
        if comm.rank == 0:
            trial.show(name, sum(counts[1:]), cost if "learned" in name else 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=30, help="requests a second")
    parser.add_argument("--code", help="a saved code for k = 4, which spares the training")
    given = parser.parse_args()
    require_data("torch")
    under_mpiexec(WORKERS + 1, seconds=1200)
    main(given)

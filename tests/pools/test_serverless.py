"""`ServerlessPool`, through Lithops' local executor and a real S3 server on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from launching import unlaunched
from support import assert_product, column, normal, until

import codedla

pytestmark = pytest.mark.serverless
BUCKET, KEY, SECRET = "codedla-test", "dummy-key", "dummy-secret"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    boto3 = pytest.importorskip("boto3", reason="needs the serverless extra")
    if (weed := shutil.which("weed")) is None:
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["ip=127.0.0.1", "ip.bind=127.0.0.1", f"dir={folder}", "master.telemetry=false", "s3"]
    flags += [f"s3.config={folder}/s3.json", "master.volumeSizeLimitMB=64", "volume.max=32"]
    flags += [
        "s3.port.iceberg=0",
        "master.peers=none",
        *(f"{name}={port}" for name, port in ports.items()),
    ]
    # A new server that is asked for more volumes stalls a write for 15 seconds.
    settings = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        pytest.MonkeyPatch.context() as patch,
        open(folder / "log", "w") as log,
        subprocess.Popen(
            [weed, "server", *(f"-{f}" for f in flags)], stdout=log, stderr=log, env=settings
        ) as process,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        credentials = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **credentials)

        def listens():
            assert process.poll() is None, (folder / "log").read_text()[-2000:]
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", ports["s3.port"]))

        try:
            until(listens, 90)
            client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(2**20))  # waits for a volume
            client.delete_object(Bucket=BUCKET, Key="ready")
            yield endpoint, client
        finally:
            client.close()
            process.kill()


@pytest.fixture
def config(lithops, server):
    """The bucket must be empty after each test."""
    endpoint, client = server
    general = {"backend": "localhost", "storage": "minio"}
    keys = {"access_key_id": KEY, "secret_access_key": SECRET}
    yield {
        "lithops": general | {"telemetry": False},
        "localhost": {"worker_processes": 6},
        "minio": {"endpoint": endpoint, "storage_bucket": BUCKET, **keys},
    }
    assert [each["Key"] for each in client.list_objects_v2(Bucket=BUCKET).get("Contents", [])] == []


def sabotage(driver, held, dying, folder):
    """From now on one worker's calls never return, and another's die."""

    def update(block, fault):
        block.own = lambda request: fault()
        return block

    def hold():
        (folder / "held").touch()
        time.sleep(600)

    updates = {held: lambda b: update(b, hold), dying: lambda b: update(b, lambda: os._exit(9))}
    driver._crew.store([updates])


def test_a_polar_product_with_one_call_held_and_one_dead(config, tmp_path, caplog):
    A, X = normal((101, 20)), normal((20, 3))
    with codedla.ServerlessPool(4, config=config, timeout=120) as pool:
        coded = codedla.CodedMatrix(pool, A, stragglers=2, code="polar")
        sabotage(coded._products[0], 0, 2, tmp_path)
        assert_product(coded @ X, A, X)
        assert column(pool, "late_rounds").tolist() == [1, 0, 1, 0]
    assert (tmp_path / "held").exists()
    assert "a call to worker 2" in caplog.text


def test_a_call_that_dies_before_it_can_report_is_repeated_once(config, tmp_path):
    """The runtime fails as it starts, once for each file in ``faults``."""
    (faults := tmp_path / "faults").mkdir()
    (runtime := tmp_path / "python").write_text(
        f'#!/bin/sh\nfor fault in {faults}/*; do rm "$fault" && exit 1; done\n'
        f'exec {sys.executable} "$@"\n'
    )
    runtime.chmod(0o755)
    config["localhost"]["runtime"] = str(runtime)
    with codedla.ServerlessPool(1, config=config, timeout=120) as pool:
        f = codedla.CodedSum(pool, np.multiply, range(4), stragglers=0)
        assert f(1) == 6
        (faults / "first").touch()
        assert f(2) == 12
        assert not any(faults.iterdir())
        (faults / "first").touch()
        (faults / "second").touch()
        with pytest.raises(codedla.WorkerError, match="ended silently"):
            f(3)


def test_each_call_loads_in_the_folder_of_the_set_up(config, tmp_path, monkeypatch):
    def enter(number):
        (folder := tmp_path / str(number)).mkdir()
        np.save(folder / "part.npy", number)
        monkeypatch.chdir(folder)

    with codedla.ServerlessPool(1, config=config, timeout=120) as pool:
        enter(1)
        f = codedla.CodedSum(
            pool, lambda x, part: (part, np.load(x)), ["part.npy"], load=np.load, stragglers=0
        )
        enter(2)
        assert f("part.npy") == (1, 2)


def test_finished_calls_are_forgotten_and_late_ones_give_only_their_errors(
    config, tmp_path, monkeypatch
):
    def hold_back(block):
        def own(request, plain=block.own):
            while not (tmp_path / "gate").exists():
                time.sleep(0.01)
            if (tmp_path / "fail").exists():
                raise ValueError("a long story " * 2000)
            return plain(request)

        block.own = own
        return block

    def let_finish():
        (tmp_path / "gate").touch()
        until(lambda: all(future.ready for *_, future in link._pending), 60)
        link._collect()
        (tmp_path / "gate").unlink()

    A, X = normal((40, 5)), normal((5, 400))
    with codedla.ServerlessPool(2, config=config, timeout=120) as pool:
        link, coded = pool._link, codedla.CodedMatrix(pool, A)
        monitor = link._executor.job_monitor
        coded._products[0]._crew.store([{0: hold_back}])
        assert_product(coded @ X, A, X)
        assert link._pending
        downloads = []
        with monkeypatch.context() as patch:
            storage = link._executor.internal_storage
            patch.setattr(storage, "get_call_output", lambda *call: downloads.append(call))
            let_finish()
        assert downloads == []
        assert not monitor.monitor.tracked_futures()
        assert monitor.monitor.monitoring_interval == 0.1
        (tmp_path / "fail").touch()
        assert_product(coded @ X, A, X)
        let_finish()
        with pytest.raises(codedla.WorkerError, match="a long story"):
            coded @ X


def test_a_least_squares_fit(config):
    models = pytest.importorskip("codedla.models")
    X, y = normal((40, 1)), normal(40, seed=1)
    with codedla.ServerlessPool(2, config=config, timeout=120) as pool:
        fitted = models.LinearRegression(pool).fit(X, y)
        assert pool.report().to_dict()["rounds"]
    np.testing.assert_allclose([*fitted.coef_, fitted.intercept_], np.polyfit(X[:, 0], y, 1))


def test_the_other_drivers_and_resizing(config):
    A, x = normal((5, 4)), normal(4)
    with codedla.ServerlessPool(1, config=config, timeout=120) as pool:
        f = codedla.CodedSum(pool, np.multiply, range(9), load=abs, stragglers=0)
        pool.resize(2)
        assert (f(2), len(f._held)) == (72, 2)
        assert_product(codedla.matmul(pool, A, A.T), A, A.T)
        np.testing.assert_allclose(codedla.CodedMap(pool, np.square, degree=2)(x), x**2)
        np.testing.assert_allclose(codedla.CodedDifferences(pool, np.sum, 4)(x), 1)
        with pytest.raises(ValueError, match="fanout needs workers that can send"):
            codedla.CodedSum(pool, np.multiply, range(9), fanout=2)
        with pytest.raises(ValueError, match="CodedShuffle needs workers that can send"):
            codedla.CodedShuffle(pool, A, cache=1)


def test_errors_and_time_outs_leave_nothing(config):
    def fail():
        with codedla.ServerlessPool(1, config=config, timeout=120) as pool:
            slow = codedla.CodedSum(pool, lambda x, part: time.sleep(600), [0], stragglers=0)
            with pytest.raises(codedla.WorkerError, match=r"were lost.*Timeout"):
                slow(0)
            codedla.CodedSum(pool, lambda x, part: x / part, [0], stragglers=0)(1)

    config["lithops"]["execution_timeout"] = 4
    with pytest.raises(codedla.WorkerError, match="ZeroDivisionError"):
        fail()


def test_the_command_line(config, tmp_path):
    (tmp_path / "lithops.yaml").write_text(json.dumps(config))
    np.save(tmp_path / "A.npy", A := normal((6, 6)))
    line = "-m codedla multiply A.npy A.npy -o C.npy --workers 2 --serverless lithops.yaml"
    assert unlaunched(*line.split(), cwd=tmp_path).stderr == ""
    assert_product(np.load(tmp_path / "C.npy"), A, A)
    (tmp_path / "lithops.yaml").write_text("just text")
    assert "no sections" in unlaunched(*line.split(), cwd=tmp_path, status=1).stderr


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lithops", None)
    with pytest.raises(ImportError, match="'serverless' extra"):
        codedla.ServerlessPool(2)

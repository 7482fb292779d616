"""Reading and recording run times."""

import gzip
import json
import re

import numpy as np
import pandas as pd
import pytest
from launching import in_process, mpiexec
from support import ROOT

import codedla
from codedla.stragglers import read_trace, summary, traces

LONG = "round,worker,seconds\n10,b,4\n10,a,3.5\n9,a,1\n9,b,inf\n"
TIMES = [[1, np.inf], [3.5, 4]]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return "t"

    return save


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        "\ufeffTimes\r\n" + LONG.upper().replace(",", ";").replace(".", ","),
        LONG.replace("round,worker,seconds", "step,rank,time"),
        LONG.replace("round,worker,seconds", "time,host,batch_time"),
        "iter,rank,duration_ms\n0,0,1000\n0,1,inf\n1,0,3500\n1,1,4000\n",
        "worker,seconds\n0,1\n0,3.5\n1,inf\n1,4\n",
        "round,seconds\n0,1\n0,inf\n1,3.5\n1,4\n",
        "1,inf\n3.5,4\n",
        "round,w0,w1\n0,1,inf\n1,3.5,4\n",
        ",0,1\n0,1,inf\n1,3.5,4\n",
        pd.DataFrame(
            {"round": [0, 0, 1, 1], "rank": [0, 1] * 2, "seconds": np.ravel(TIMES)}
        ).to_parquet(),
    ],
    ids=range(11),
)
def test_forms_of_one_trace(save, content):
    assert read_trace(save(content)).tolist() == TIMES


def test_named_columns_and_scale(save):
    path = save(LONG.replace("round,worker,seconds", "i,who,took"))
    found = read_trace(path, round="i", worker="who", seconds="took", scale=2)
    assert (found / 2).tolist() == traces.load("t:i,who,took").times.tolist() == TIMES


def test_duplicates_and_gaps_are_counted(save, caplog):
    path = save(LONG + "10,a,2\n10,b,5\n11,a,1\n12,a,1\n12,b,\n")
    assert read_trace(path).tolist() == [[1, np.inf], [3.5, 5]]
    assert caplog.messages == [
        "t: 2 duplicate times; kept the longest",
        "t: left out 2 of 4 rounds as incomplete",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG.replace("3.5", "-1"), "line 3, column 'seconds': a time cannot be negative"),
        (LONG + "11,a,fast\n", "line 6, column 'seconds': 'fast'"),
        (LONG.replace("seconds", "took"), "no usual name for the seconds"),
        ("a,b,c\n0,0,1.5\n0,1,2\n1,0,1\n1,1,3\n", "column 'a' counts up"),
        ("round,worker,seconds\n0,0,1\n1,1,1\n", "no round with a time for each of its 2 workers"),
        ('{"Event": "SparkListenerLogStart"}\n', "no finished Spark task"),
        ('[{"a": 1}]', "host_submit_tstamp"),
    ],
)
def test_refusals(save, content, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read_trace(save(content))


def test_spark_and_lithops(save):
    def task(stage, index, ms, **more):
        info = {"Index": index, "Launch Time": 5, "Finish Time": 5 + ms, "Host": "h", **more}
        return json.dumps({"Event": "SparkListenerTaskEnd", "Stage ID": stage, "Task Info": info})

    lines = [task(1, 0, 9), task(2, 1, 500), task(2, 0, 7, Killed=True), task(2, 0, 250)]
    path = save(gzip.compress("\n".join([*lines, lines[0][:50]]).encode()))
    trace = traces.load(path)
    assert (trace.times.tolist(), len(trace.notes)) == ([[0.25, 0.5]], 3)
    assert read_trace(path, stage=1).tolist() == traces.load("t:1").times.tolist() == [[0.009]]
    stats = [{"host_submit_tstamp": 10, "worker_end_tstamp": end} for end in (11.5, 13)]
    for content in (json.dumps(stats), pd.DataFrame(stats).to_csv()):
        assert read_trace(save(content)).tolist() == [[1.5, 3]]


def test_real_traces(data):
    shapes = {path.name: read_trace(path).shape for path in data.glob("traces/*/*.[cg][sz]*")}
    assert shapes["cnn_load0_500.csv"] == (30, 256)
    assert shapes["matmul_aws_lambda_1000.csv"] == (1, 1000)
    assert shapes["nds_q72_dataproc_2_2.gz"] == (1, 128)
    for name in ("job_2_norm.csv", "job_4_norm.csv"):
        path = data / "traces/alibaba_pai" / name
        table = pd.read_csv(path).pivot_table("batch_time_norm", "time", "worker", "max").dropna()
        np.testing.assert_array_equal(read_trace(path), table)


def test_the_summary():
    text = summary.describe(traces.load(ROOT / "tests/samples/trace-1.csv"))
    assert "4 rounds of 4 workers: median 0.1 s, 99th percentile 0.5 s" in text
    assert "slow workers: 3 (4.00 times)\n" in text
    assert text.endswith("slow hosts: far (4.00 times)")


@pytest.mark.parametrize("driver", ["mds", "classic", "sum"])
def test_a_run_records_its_times(tmp_path, driver):
    """No worker can be faster than its pace, so those bounds hold on any machine."""
    paces = [0.04, 0.04, 0.04, np.inf]
    with codedla.LocalPool(4, emulate=paces, trace=tmp_path / "t.csv") as pool:
        if driver == "sum":
            call = codedla.CodedSum(pool, np.multiply, range(32))
        else:
            call = codedla.CodedMatrix(pool, np.eye(99), pieces=1 if driver == "classic" else 8).dot
        for _ in range(5):
            call(np.ones(99))
    table = pd.read_csv(tmp_path / "t.csv")
    assert list(table) == ["round", "worker", "host", "seconds", "estimated"]
    assert table["estimated"].tolist() == [0, 0, 0, 1] * 5
    times = read_trace(tmp_path / "t.csv")
    assert (times >= paces).all()
    assert np.isfinite(times[:, :3]).all()


def test_a_late_workers_time_is_estimated_from_its_progress(tmp_path, monkeypatch):
    from codedla.pools.report import WorkerTally
    from codedla.pools.root import recorder
    from codedla.pools.wire.messages import Reply, Stage

    clock = iter([0, 1.5, 2, 3, 3.25])
    monkeypatch.setattr(recorder, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    workers = [WorkerTally(w, w + 1, host) for w, host in enumerate(["=a", "b", "c", "d"])]
    record = recorder.Recorder(tmp_path / "t", workers)
    record.begin(7, [0, 1, 2, 3])
    record.note(2, Reply(7, Stage.OWN, [], 0, 0.75))
    record.note(0, Reply(7, Stage.HELD, [], 0, 2.0))
    record.end(7)
    record.note(1, Reply(7, Stage.OWN, [], 0, 0.25))
    record.close()
    lines = (tmp_path / "t").read_text().split()[1:]
    assert lines == ["0,0,'=a,1,0", "0,1,b,13,1", "0,2,c,2,1", "0,3,d,inf,1"]


def test_emulate_cuts_a_wide_trace(save):
    np.save("A.npy", np.eye(4))
    save("0,inf,inf,0,9\n")
    line = "solve A.npy A.npy -o x.npy --emulate t --time-scale 0.5"
    assert "the trace has 5 workers, and the job 6" in in_process(f"{line} --workers 6").output
    np.save("b.npy", np.arange(4))
    assert in_process("solve A.npy b.npy -o x.npy --emulate t --workers 2 --trace r").exit_code == 0
    assert np.isinf(read_trace("r")[:2]).tolist() == [[False, True], [True, False]]


@pytest.mark.launches
def test_profile(save):
    save("0.01,0.01,0.25\n")
    line = "-m codedla profile -o p.csv --rounds 5 --seconds 0.002 --emulate t"
    output = mpiexec(4, *line.split()).stdout
    assert "5 rounds of 3 workers: median" in output
    assert "persistently slow workers: 2 = rank 3 (" in output
    assert (read_trace("p.csv") >= [0.01, 0.01, 0.25]).all()

"""hosts.py SWITCH: workers on three hosts, whose links end in that network namespace."""

import json
import subprocess
import sys

import numpy as np
import scipy.sparse
from support import assert_product, column, frozen, normal, worker_pids

import codedla


def on_switch(command):
    return subprocess.check_output(["ip", "netns", "exec", sys.argv[1], *command.split()])


def main(pool):
    hosts, pids = column(pool, "host"), np.array(worker_pids(pool))
    assert np.unique(hosts, return_counts=True)[1].tolist() == [2, 3, 3]
    A, x = normal((24, 2**17 + 9)), normal(2**17 + 9)
    matrices = [
        codedla.CodedMatrix(pool, form, code=code, slow_nodes=1)
        for form, code in [(A, "auto"), (A, "rs"), (scipy.sparse.csr_array(A), "auto")]
    ]
    (link,) = json.loads(on_switch("ip -json -stats link show port2"))
    assert link["stats64"]["tx"]["bytes"] > A.nbytes, "the blocks did not cross the link"

    def rounds(slow):
        used = column(pool, "used_pieces")
        for number in range(15):
            assert_product(matrices[number % 3] @ (x + number), A, x + number)
        assert ((column(pool, "used_pieces") == used) == (hosts == slow)).all()

    for host in ("10.77.0.1", "10.77.0.2"):
        with frozen(pids[hosts == host].tolist()):
            rounds(host)
    # At this rate one vector would take many minutes.
    on_switch("tc qdisc add dev port2 root tbf rate 8kbit burst 4kb limit 64mb")
    rounds("10.77.0.3")
    on_switch("tc qdisc delete dev port2 root")
    assert len(worker_pids(pool)) == 8
    print("done")


codedla.run(main, timeout=60)

"""Three hosts on one machine: network namespaces on a bridge, each with its own name."""

import contextlib
import sys

import pytest
from launching import MPIEXEC, TESTS, is_open_mpi, run
from namespaces import namespace

pytestmark = pytest.mark.cluster


def test_a_whole_host_frozen_or_rate_limited(tmp_path):
    with contextlib.ExitStack() as stack:
        switch, *hosts = (stack.enter_context(namespace()) for _ in range(4))
        switch.ip("link add name hub type bridge")
        switch.ip("link set hub up")
        addresses = [f"10.77.0.{number + 1}" for number in range(3)]
        for number, (host, address) in enumerate(zip(hosts, addresses, strict=True)):
            switch.ip(f"link add port{number} type veth peer name eth0 netns {host.name}")
            switch.ip(f"link set port{number} master hub up")
            host.ip(f"address add {address}/24 dev eth0")
            host.ip("link set eth0 up")
        cases = "".join(f"{a}) name={h.name};; " for a, h in zip(addresses, hosts, strict=True))
        ssh = tmp_path / "ssh"
        ssh.write_text(
            '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\n'
            f"case $1 in {cases}*) exit 1;; esac\nhost=$1; shift\n"
            'exec ip netns exec $name unshare --uts sh -c "hostname $host; $*"\n'
        )
        ssh.chmod(0o755)
        slots = ",".join(f"{address}:3" for address in addresses)
        if is_open_mpi():
            flags = (
                f"--prtemca plm_ssh_agent {ssh} --mca btl self,tcp --bind-to none --host {slots}"
            )
        else:
            flags = f"-launcher ssh -launcher-exec {ssh} -iface eth0 -hosts {slots}"
        job = f"{sys.executable} {TESTS}/programs/hosts.py {switch.name}"
        done = run(
            [ssh, addresses[0], f"exec {MPIEXEC} {flags} -n 9 {job}"], env={"UCX_TLS": "tcp,self"}
        )
    assert done.stdout == "done\n"

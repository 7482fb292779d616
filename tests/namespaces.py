"""Private network namespaces, which reach nothing outside themselves."""

import contextlib
import secrets
import subprocess
import sys

from launching import MPIEXEC, is_open_mpi, run


class Namespace:
    def __init__(self):
        self.name = f"codedla-{secrets.token_hex(4)}"
        self.prefix = ["nsenter", f"--net=/run/netns/{self.name}"]  # keeps /sys/fs/cgroup

    def ip(self, words):
        subprocess.run(["ip", "-n", self.name, *words.split()], check=True)


@contextlib.contextmanager
def namespace():
    made = Namespace()
    subprocess.run(["ip", "netns", "add", made.name], check=True)
    try:
        made.ip("link set lo up")
        yield made
    finally:
        subprocess.run(["ip", "netns", "delete", made.name], check=True)


@contextlib.contextmanager
def cluster(tmp_path, ranks):
    """Hosts on a bridge, each with its own name and so many ranks.

    Yield the switch, the hosts, and a function that runs Python on all ranks.
    """
    with contextlib.ExitStack() as stack:
        switch, *hosts = (stack.enter_context(namespace()) for _ in range(len(ranks) + 1))
        switch.ip("link add name hub type bridge")
        switch.ip("link set hub up")
        addresses = [f"10.77.0.{number + 1}" for number in range(len(ranks))]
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
        slots = ",".join(f"{a}:{count}" for a, count in zip(addresses, ranks, strict=True))
        if is_open_mpi():
            flags = (
                f"--prtemca plm_ssh_agent {ssh} --mca btl self,tcp --bind-to none --host {slots}"
            )
        else:
            flags = f"-launcher ssh -launcher-exec {ssh} -iface eth0 -hosts {slots}"

        def launch(arguments, **options):
            line = f"exec {MPIEXEC} {flags} -n {sum(ranks)} {sys.executable} {arguments}"
            return run([ssh, addresses[0], line], env={"UCX_TLS": "tcp,self"}, **options)

        yield switch, hosts, launch

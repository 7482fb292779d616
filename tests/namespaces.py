"""Private network namespaces, which reach nothing outside themselves."""

import contextlib
import secrets
import subprocess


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

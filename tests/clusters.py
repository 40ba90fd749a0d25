"""A real Ray cluster on loopback, in a process of its own. Each node says that it has one GPU."""

import importlib.util
import os
import secrets
import subprocess
import sys
import tempfile

# Without multi-machine support, Ray takes 127.0.0.1 for its address and listens only there.
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


class Cluster:
    """`env` is what a caller needs to find it and to be let in."""

    def __init__(self):
        from support import absent

        if not importlib.util.find_spec("ray"):
            absent("ray")
        # The paths of its sockets have to be short.
        self._folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.env = {**_ON_LOOPBACK, **token, "RAY_TMPDIR": self._folder.name}
        self._process = subprocess.Popen(
            [sys.executable, "-u", __file__],
            env={**os.environ, **self.env, "TMPDIR": self._folder.name},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._folder:
            self._process.communicate(timeout=120)

    def add(self, gpu):
        """`gpu` is the number that its GPU has. The first node is the head."""
        self.address = self._ask("add", gpu)

    def kill(self, gpu):
        """As when its machine fails."""
        self._ask("kill", gpu)

    def _ask(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        return next(line.split()[1] for line in self._process.stdout if line.startswith("done "))


def _serve():
    from ray import cluster_utils

    cluster, nodes = cluster_utils.Cluster(), {}
    try:
        for order, gpu in map(str.split, sys.stdin):
            if order == "add":
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                head = {} if nodes else {"include_dashboard": False}
                nodes[gpu] = cluster.add_node(num_cpus=1, num_gpus=1, **head)
            else:
                cluster.remove_node(nodes.pop(gpu), allow_graceful=False)
            print("done", cluster.address)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    del sys.path[0]  # a kernel must not find the tests' modules
    _serve()

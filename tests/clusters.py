"""Real `dask scheduler` and `dask worker` processes, on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import distributed

_QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """Its processes work in a folder of their own, where the tests' relative paths mean nothing."""

    def __init__(self, workers=2, environment=None):
        self._folder, self._environment = tempfile.TemporaryDirectory(), environment or {}
        self.processes = []
        file = Path(self._folder.name, "scheduler.json")
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = distributed.Client(self.address, set_as_default=False)
        self.workers = [self.worker() for _ in range(workers)]
        if workers:
            self.client.wait_for_workers(workers, timeout=60)

    def worker(self, **environment):
        return self._start("worker", self.address, "--nthreads", "1", "--no-nanny", **environment)

    def _start(self, *arguments, **environment):
        command = [sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
        environment = os.environ | self._environment | environment
        self.processes.append(
            subprocess.Popen(command, cwd=self._folder.name, env=environment, **_QUIET)
        )
        return self.processes[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()
        self._folder.cleanup()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

"""What the serving scripts share: processes on loopback, and their metrics."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

HOST = "127.0.0.1"
START_SECONDS = 300

# Loopback traffic must not go to a proxy, from here or from the programs started here.
os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [HOST, os.environ.get("no_proxy")]))


def free_port() -> int:
    """Return a loopback port that nothing listens on."""
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Server:
    """A process that answers HTTP."""

    process: subprocess.Popen[bytes]
    url: str

    def get(self, path: str) -> str:
        """Return a page, or raise an OSError."""
        with urllib.request.urlopen(self.url + path, timeout=10) as response:
            return str(response.read().decode())

    def healthy(self) -> bool:
        """Return whether it is ready for requests."""
        try:
            self.get("/health")
        except OSError:
            return False
        return True

    def metric(self, name: str) -> float:
        """Return the sum of a metric's series."""
        lines = [line for line in self.get("/metrics").splitlines() if line.startswith((name + "{", name + " "))]
        if not lines:
            raise LookupError(f"the server has no metric {name}")
        return sum(float(line.rpartition(" ")[2]) for line in lines)


@contextmanager
def started(command: list[str], keys: dict[str, str] | None = None) -> Iterator[Server]:
    """Run a server that takes --host and --port, with no keys but those given, from when it is healthy."""
    port = free_port()
    environment = {name: value for name, value in os.environ.items() if name not in ("KERF_API_KEY", "KERF_TENANT_KEY")}
    command = [*command, f"--host={HOST}", f"--port={port}"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment | (keys or {})) as process,
    ):
        try:
            server, deadline = Server(process, f"http://{HOST}:{port}"), time.monotonic() + START_SECONDS
            while not server.healthy():
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.1)
            yield server
        finally:
            process.kill()

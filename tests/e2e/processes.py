"""Child processes that cannot outlive the test run, free ports, and waiting."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TIMEOUT = 120.0

_running: list["Process"] = []
_reservations: list[socket.socket] = []


def tool(name: str) -> str:
    """Look in $E2E_TOOLS, .tools and PATH. Without it the test is skipped; in CI it fails."""
    folders = (
        ROOT / os.environ.get("E2E_TOOLS", ".tools/bin"),
        ROOT / ".tools/bin",
        os.environ.get("PATH", ""),
    )
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    if found is None:
        message = f"{name} is missing: install micromamba and run `make tools`, or put it on PATH"
        if os.environ.get("CI") == "true":
            pytest.fail(message, pytrace=False)
        pytest.skip(message)
    return found


def free_port() -> int:
    """Return a loopback port that stays ours, even while its server restarts.

    It is below the range that outgoing connections draw from, and its UDP twin keeps other runs off it.
    """
    while True:
        port, reservation = (
            random.SystemRandom().randrange(20000, 32000),
            socket.socket(type=socket.SOCK_DGRAM),
        )
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


def release_ports() -> None:
    while _reservations:
        _reservations.pop().close()


def wait_until(condition, what: str = "", timeout: float = TIMEOUT):
    """Return the condition's first true value. Fail, with logs, on a timeout or if a child dies."""
    __tracebackhide__ = True
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (value := condition()):
        dead = [each.name for each in _running if each.exited]
        if dead or time.monotonic() > deadline:
            cause = f"{dead[0]} exited" if dead else f"{timeout:.0f} s passed"
            pytest.fail(f"{cause} while waiting for {what or 'a condition'}\n{recent_logs()}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def recent_logs() -> str:
    return "\n".join(
        f"--- {each.name} ({each.log_path})\n" + "\n".join(line[:400] for line in each.log.splitlines()[-25:])
        for each in _running
    )


class Process:
    """Starts at once. Both output streams go to `log_path`, across restarts."""

    def __init__(self, name: str, command: list, folder: Path, env: dict[str, str] | None = None) -> None:
        self.name = name
        self.command = command
        self.log_path = folder / f"{name}.log"
        self._env = env or {}
        self.start()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exited(self) -> bool:
        if self._child.poll() is not None:
            self._dismiss_watchdog()
        return self._child.returncode is not None

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def start(self) -> None:
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                [str(each) for each in self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=os.environ | self._env,
            )
        # The pipe closes however the test run ends, SIGKILL included.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f"trap '' INT TERM HUP; read _; kill -9 {self._child.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _running.append(self)

    def send_signal(self, number: int) -> None:
        """For SIGSTOP and SIGCONT; `stop` and `kill` end the process."""
        self._child.send_signal(number)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Return the exit code."""
        self._child.send_signal(number)
        try:
            return self._child.wait(TIMEOUT)
        finally:
            self._child.kill()
            self._child.wait()
            self._dismiss_watchdog()
            if self in _running:
                _running.remove(self)

    def wait(self) -> int:
        """For a process that is already ending."""
        return self.stop(0)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def _dismiss_watchdog(self) -> None:
        self._watchdog.kill()
        self._watchdog.wait()
        self._watchdog.stdin.close()

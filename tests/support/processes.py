"""Starting and watching real processes from a test, in the same words on every system."""

import io
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile
from importlib import resources

import psutil
import pytest

WINDOWS = sys.platform == "win32"
KILLED = signal.SIGTERM if WINDOWS else -signal.SIGKILL  # The exit code after psutil's kill().
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")

_PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def eventually(condition, seconds=30):
    """Return the first true value of `condition()`, or its last one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def empties(folder):
    """Windows drops a delete-on-close file only a moment after its last process has ended."""
    return eventually(lambda: not any(folder.iterdir()))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_running(pid):
    """An orphan that has died counts as gone, since reaping it is up to the system."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write_program(path, code):
    """Make Python code an executable, and return its path, which on Windows ends in `.exe`."""
    if WINDOWS:
        # As pip makes commands: a stub that runs Python on the archive at its own end.
        stub = (resources.files("pip._vendor.distlib") / "t64.exe").read_bytes()
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
            files.writestr("__main__.py", code)
        path = path.with_suffix(".exe")
        path.write_bytes(stub + f'#!"{sys.executable}"\n'.encode() + archive.getvalue())
    else:
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-c", code])} "$@"\n')
        path.chmod(0o755)
    return path


def program_of(pid):
    """The process that was launched, given the id of the Python in a `write_program`."""
    process = psutil.Process(pid)
    return process.parent() if WINDOWS else process


def wrapper(before="pass", after="pass"):
    """A `launcher=` that stays the player's parent, and runs a line of Python on each side."""
    code = f"import subprocess, sys; {before}; subprocess.call(sys.argv[1:]); {after}"
    return [sys.executable, "-S", "-u", "-c", code]


def players_under(pid=None):
    """The players among a process's descendants, without the launchers that wait for them."""
    family = psutil.Process(pid).children(recursive=True)
    launched = [process for process in family if "--mlagents-port" in process.cmdline()]
    parents = {process.ppid() for process in launched}
    return [process for process in launched if process.pid not in parents]


def interrupt():
    """Ctrl-C for this process, from any of its threads."""
    if WINDOWS:
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


class InTerminal(subprocess.Popen):
    """A process with a console or process group of its own, all of which Ctrl-C reaches."""

    def __init__(self, command, **options):
        if WINDOWS:
            options["creationflags"] = subprocess.CREATE_NO_WINDOW
        else:
            options["start_new_session"] = True
            # A background job inherits an ignored SIGINT.
            options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        super().__init__(command, **options)

    def press_ctrl_c(self):
        if WINDOWS:
            subprocess.run([sys.executable, "-S", "-c", _PRESS_CTRL_C, str(self.pid)], check=True)
        else:
            os.killpg(self.pid, signal.SIGINT)

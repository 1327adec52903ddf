"""Starting and watching real processes from a test."""

import socket
import time

import psutil


def eventually(condition, seconds=10):
    """Return the first true value of `condition()`, or its last one when the time is up."""
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_running(pid):
    """An orphan that has died counts as gone, since reaping it is up to the system."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

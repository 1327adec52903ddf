"""Runs scripts under an unmodified mlagents-envs, which listens on every network interface."""

import os
import shutil
import subprocess
from functools import cache

import pytest

NEW_ORACLE = "UGB_ORACLE_PYTHON"  # mlagents-envs 1.1.0
OLD_ORACLE = "UGB_OLD_ORACLE_PYTHON"  # mlagents-envs 0.15.1


@cache
def _namespace():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return None
    flags = "-n" if os.geteuid() == 0 else "-rn"
    prefix = ("unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    return (
        prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else None
    )


def loopback_only():
    """The words that run a command in a network namespace with only loopback. Skips without one."""
    return _namespace() or pytest.skip("cannot make a loopback-only network namespace here")


def oracle_command(variable=NEW_ORACLE):
    """The words that start the Python which this variable names, confined. Skips if it is unset."""
    python = os.environ.get(variable) or pytest.skip(
        f"{variable} does not name a Python with mlagents-envs"
    )
    return [*loopback_only(), python]


def run_oracle(script, *args, variable=NEW_ORACLE, stdin="", timeout=90):
    """Run a script under an oracle's Python and return what it printed. Fails if it fails."""
    command = [*oracle_command(variable), str(script), *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, f"{script} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout

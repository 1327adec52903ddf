"""The things to compare. Each is a context that gives a function from seconds to a `Timing`."""

import json
import logging
import multiprocessing
import socket
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import wire_player
from timing import Timing, time_steps

import unity_gym_bridge as ugb

HERE = Path(__file__).resolve().parent
PLAYER = HERE / "wire_player.py"


def vec_step(envs):
    return partial(envs.step, envs.action_space.sample())


def parallel_step(env):
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}
    return partial(env.step, actions)


def aec_step(env):
    """A step is as many decisions as the scene has agents."""
    actions = {agent: env.action_space(agent).sample() for agent in env.possible_agents}

    def step():
        for _ in actions:
            env.last()
            env.step(actions[env.agent_selection])

    return step


VIEWS = {"make_vec": vec_step, "make_parallel": parallel_step, "make_aec": aec_step}


def bridge_processes():
    """Every process below this one that is not a player."""
    below = psutil.Process().children(recursive=True)
    alive = [process for process in below if process.status() != psutil.STATUS_ZOMBIE]
    return {process.pid for process in alive if "--mlagents-port" not in process.cmdline()}


def kill_players():
    """Those below this process. A real one that is asked to quit first ends its long frame."""
    logging.getLogger("unity_gym_bridge.stages").setLevel(logging.ERROR)  # close() would tell
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "--mlagents-port" in process.cmdline():
                process.kill()


@contextmanager
def bridge(build, args, view="make_vec", **options):
    """Ours, with the CPU of its host processes."""
    before = bridge_processes()
    with getattr(ugb, view)(build, args=args, **options) as env:
        env.reset()
        hosts = bridge_processes() - before
        if not hosts:
            raise RuntimeError("Found no host process, so its CPU would go uncounted.")
        yield partial(time_steps, VIEWS[view](env), other_pids=hosts)


@contextmanager
def upstream(python, build, args):
    """mlagents-envs, in its own Python."""
    command = [python, HERE / "baseline.py", build, *args]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def measure(seconds):
            print(seconds, file=process.stdin, flush=True)
            for line in process.stdout:
                if line[:1] == "[" and line[1:2].isdigit():  # the rest is its log
                    return Timing(*json.loads(line))
            raise RuntimeError("The baseline ended early. Its error is above.")

        yield measure


def action_reply(load):
    """A reply of the size that a step's actions have."""
    blob, packed = wire_player.blob, wire_player.packed
    floats, choices = bytes(4 * load.continuous), [1] * len(load.branches)
    action = (blob(6, floats) if floats else b"") + packed(7, choices)
    entry = blob(1, wire_player.BEHAVIOR.encode()) + blob(2, blob(1, action) * load.agents)
    return wire_player.HEADER_OK + blob(3, blob(1, blob(1, entry)))


def _answer(address, message, reply_size):
    with socket.create_connection(address) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while connection.recv(reply_size, socket.MSG_WAITALL):
            connection.sendall(message)


@contextmanager
def echo(load):
    """The floor: a step's bytes each way over bare TCP, with nothing parsed."""
    message, reply = wire_player.reset_message(load), action_reply(load)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        player = multiprocessing.get_context("spawn").Process(
            target=_answer, args=(server.getsockname(), message, len(reply))
        )
        player.start()
        connection, _ = server.accept()
    with connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        buffer = bytearray(len(message))

        def step():
            connection.sendall(reply)
            if connection.recv_into(buffer, 0, socket.MSG_WAITALL) != len(buffer):
                raise RuntimeError("The echo ended early.")

        yield partial(time_steps, step)
    player.join()


def peak_memory(args):
    """The peak resident bytes of this process, which should be new, and then of its host."""

    def peak(pid):
        status = Path(f"/proc/{pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    with bridge(PLAYER, args) as measure:
        measure(1)
        return peak("self"), sum(map(peak, bridge_processes()))

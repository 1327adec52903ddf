"""Ctrl-C at any moment leaves the counts and the recording whole, and reset() goes on."""

import gzip
import os
import random
import signal
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

import unity_gym_bridge as ugb
from tests.support.processes import WINDOWS, eventually, interrupt
from unity_gym_bridge import mock
from unity_gym_bridge.recordings.traffic import MAGIC, TrafficReader

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")
OURS = tuple(
    os.path.join(os.path.dirname(ugb.__file__), layer)
    for layer in ("envs", "runtime", "recordings", "protocol", "sanitizer")
)


def run_interrupted(call, line):
    """Raise KeyboardInterrupt at our n-th line. If the call is shorter, return its length."""
    lines = 0

    def trace(frame, event, arg):
        nonlocal lines
        lines += event == "line"
        if lines == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(OURS) else None

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return None
    finally:
        sys.settrace(usual)
    return lines


def assert_counts_add_up(c):
    assert c.actions_given == c.transitions + c.outstanding + c.ignored + c.abandoned
    parts = c.reward_in_transitions + c.reward_initial + c.reward_others + c.reward_dropped
    assert c.reward_received == pytest.approx(parts, abs=1e-9)
    assert min(c.transitions, c.outstanding, c.ignored, c.abandoned) >= 0


def assert_whole(path):
    gzip.decompress(path.read_bytes()[len(MAGIC) + 2 :])
    reader = TrafficReader(path)
    while reader.read():
        pass
    reader.close()
    assert not reader.cut_short


def open_view(kind, scene, **options):
    """The env, and a function that takes one step in it."""
    if kind == "pool":
        pool = ugb.make_pool(scene, players=2, flatten_actions=True, **options)
        return pool, lambda: pool.send(
            {name: np.zeros((len(step.decisions), 4)) for name, step in pool.recv().items()}
        )
    if kind == "parallel":
        pytest.importorskip("pettingzoo", "1.24")
        env = ugb.make_parallel(scene, flatten_actions=True, **options)
        return (
            env,
            lambda: env.step(dict.fromkeys(env.agents, [0] * 4)) and (env.agents or env.reset()),
        )
    options["behavior"] = "Tag?team=0"
    if kind == "single":
        one = ugb.make(scene, **options)
        return one, lambda: any(one.step(one.action_space.sample())[2:4]) and one.reset()
    envs = ugb.make_vec(scene, players=2, **options)
    return envs, lambda: envs.step(envs.action_space.sample())


@pytest.mark.parametrize("kind", ["vector", "single", "pool", "parallel"])
def test_250_seeded_interrupts_in_step_reset_and_close(kind, tmp_path):
    rng, interrupts, files = random.Random(kind), dict.fromkeys(("step", "reset", "close"), 0), 0
    lengths = dict.fromkeys(interrupts, 60)
    while sum(interrupts.values()) < 250:
        path, scene = tmp_path / f"{(files := files + 1)}.ugbrec", mock.load("tag")
        env, step = open_view(kind, scene, record=path, seed=files)
        env.reset()
        calls = {
            "step": step,
            "reset": lambda env=env: env.reset(seed=rng.choice([None, 1])),
            "close": env.close,
        }
        for name in (*rng.choices(["step", "reset"], k=4), "close"):
            step()
            lines = run_interrupted(calls[name], rng.randint(1, lengths[name]))
            interrupts[name] += lines is None
            # The range grows until a call gets through, so its last lines are hit too.
            lengths[name] = lines or lengths[name] * 5 // 4
            assert_counts_add_up(env.counts)
            if lines is None and name != "close":
                env.reset()
                assert env.counts.outstanding == 0
        if not env.closed:  # the interrupt came before close() had begun
            env.close()
        assert_counts_add_up(env.counts)
        ugb.close_all()
        assert all(launch.closed for launch in scene.launches if launch.seed is not None)
        assert_whole(path)
    assert min(interrupts.values()) > 20


@contextmanager
def interrupted_after(seconds):
    """Counts CPU time. Windows has no timer for that, and its clock ticks every 16 ms."""

    def watch_the_clock(start):
        eventually(lambda: time.process_time() > start + seconds + 0.05)
        interrupt()

    number = signal.SIGINT if WINDOWS else signal.SIGPROF
    usual = signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            if WINDOWS:
                threading.Thread(target=watch_the_clock, args=(time.process_time(),)).start()
            else:
                signal.setitimer(signal.ITIMER_PROF, seconds)
            yield
    finally:
        if not WINDOWS:
            signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(number, usual)


def test_real_signals_with_real_processes(tmp_path):
    rng, before = random.Random(0), psutil.Process().children(recursive=True)
    with ugb.make_vec(mock.write_build("ball", tmp_path), record=tmp_path / "run") as envs:
        for _ in range(3 if WINDOWS else 8):  # Most rounds cost a launch.
            envs.reset()
            with interrupted_after(rng.uniform(0.001, 0.02)):
                while True:
                    envs.step(envs.action_space.sample())
            assert_counts_add_up(envs.counts)
    assert_whole(tmp_path / "run")
    assert psutil.Process().children(recursive=True) == before


def test_reset_works_after_ctrl_c_at_any_point_of_a_seeded_reset():
    line = 0
    with ugb.make_vec("mock:line", players=2) as envs:
        envs.reset()
        while run_interrupted(lambda: envs.reset(seed=line), line := line + 7) is None:
            envs.reset()
            assert envs.step([0, 0])[1] == pytest.approx([-0.01] * 2)
    assert line > 100

"""One unedited script sees the same timers, logs and demonstrations as under mlagents-envs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.demos import write_expert_demo
from tests.support.oracle import run_oracle
from unity_gym_bridge.compat.stand_in.finder import ADVICE, MODULES

pytestmark = pytest.mark.oracle

SCRIPT = Path(__file__).with_name("helpers_script.py")
# Upstream misreads the first two, which are channel last, and scrambles the third's grid.
READ_OTHERWISE = ("gridworld_float_visual_masks", "png_hwc_multibranch", "colony_grid_masks_group")


def assert_same(*words):
    theirs = json.loads(run_oracle(SCRIPT, *words))
    command = [sys.executable, "-m", "unity_gym_bridge.compat", SCRIPT, *words]
    assert theirs
    assert json.loads(subprocess.check_output(command)) == theirs


@pytest.mark.parametrize("task", ["timing", "logs"])
def test_timers_and_loggers_report_the_same(task):
    assert_same(task)


def test_messages_have_the_same_fields():
    assert_same("messages", *(f"mlagents_envs.{name}" for name in MODULES if "_pb2" in name))


def test_a_demonstration_reads_the_same(tmp_path):
    assert_same("demos", write_expert_demo(tmp_path / "ball.demo", episodes=2))


def test_real_demonstrations_read_the_same(shared):
    paths = [
        path for path in sorted(shared.glob("demos/*.demo")) if path.stem not in READ_OTHERWISE
    ]
    assert len(paths) > 10
    assert_same("demos", *paths)


def test_every_module_is_served_or_explained():
    assert sorted(json.loads(run_oracle(SCRIPT, "module_names"))) == sorted([*MODULES, *ADVICE])

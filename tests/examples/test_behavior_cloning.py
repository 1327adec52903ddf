import runpy
import sys
from pathlib import Path

import pytest

from tests.support.demos import write_expert_demo

EXAMPLE = Path(__file__).parents[2] / "examples/behavior_cloning.py"


@pytest.mark.parametrize("from_file", [False, True])
def test_cloning_learns_and_needs_its_observations(from_file, tmp_path, monkeypatch, capsys):
    words = ["--demo", str(write_expert_demo(tmp_path / "a.demo", 20))] if from_file else []
    monkeypatch.setattr(sys, "argv", ["behavior_cloning", *words])
    main = runpy.run_path(str(EXAMPLE))["main"]

    def score():
        main()
        return float(capsys.readouterr().out.split("score:")[1])

    assert score() > 0.8
    main.__globals__["features"] = lambda obs: obs * 0
    assert score() < 0.2

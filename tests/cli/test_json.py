"""What `--json` does alike in every command."""

import json

import pytest

SHORT = {
    "check": ("--steps", 3, "--launches", 0),
    "inspect": ("--steps", 3),
    "run": ("--steps", 3),
    "tune": ("--seconds", 0.3),
}


@pytest.mark.parametrize("command", SHORT)
def test_it_prints_one_object_with_a_version(ugb, command):
    assert json.loads(ugb(command, "mock:line", "--json", *SHORT[command]).out)["version"] >= 1


@pytest.mark.parametrize("command", SHORT)
def test_an_error_leaves_stdout_empty(ugb, command, tmp_path):
    result = ugb(command, tmp_path / "absent", "--json", code=1)
    assert result.out == ""
    assert "Error: Failed at the find stage" in result.err

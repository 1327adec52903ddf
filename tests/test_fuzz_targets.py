"""The fuzz targets, on their seeds and without atheris."""

import pytest

from fuzz import targets

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")


@pytest.mark.parametrize("target", targets.TARGETS)
def test_seeds_are_valid_and_cut_ones_raise_only_our_errors(target, tmp_path):
    seeds = targets.seeds(target)
    assert seeds
    for seed in seeds:
        targets.TARGETS[target][0](seed, tmp_path)
        for end in range(0, len(seed), 23):
            targets.run(target, seed[:end], tmp_path)


def test_a_foreign_error_gets_through(monkeypatch, tmp_path):
    monkeypatch.setitem(targets.TARGETS, "broken", (lambda data, folder: data[0], None))
    with pytest.raises(IndexError):
        targets.run("broken", b"", tmp_path)

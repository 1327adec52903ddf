"""`ugb run --policy` with models that sample."""

import pytest

pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
from tests.support.models import OLD_MODELS, mock_of

MODELS = {"onnx/3DBall": ([(8,)], 2, ())}
MODELS |= {f"faults/{name}": shape for name, shape in OLD_MODELS.items()}


def sent(ugb, shared, name, *flags):
    scene = mock_of(*MODELS[name])
    ugb("run", scene, "--policy", shared / f"{name}.onnx", "--steps", 10, *flags)
    return [[*a.continuous, *a.discrete] for a in scene.launches[-1].actions]


@pytest.mark.parametrize("name", MODELS)
def test_a_seed_repeats_a_models_run(ugb, shared, name):
    first, second = (sent(ugb, shared, name, "--seed", 1) for _ in range(2))
    assert first == second != sent(ugb, shared, name, "--seed", 1, "--deterministic")


@pytest.mark.parametrize("seed", [(), ("--seed", 1)])
@pytest.mark.parametrize("name", ["onnx/3DBall", "faults/hybrid0vis53vec_3c_2daction_v1_0"])
def test_a_models_recording_plays_back(ugb, shared, tmp_path, name, seed):
    sent(ugb, shared, name, "--record", file := tmp_path / "run.ugb", *seed)
    words = ("run", f"playback:{file}", "--policy", shared / f"{name}.onnx", "--steps", 10)
    assert "10 steps" in ugb(*words).out
    assert "first differs" in ugb(*words, "--deterministic", code=1).err


def test_deterministic_needs_a_policy(ugb):
    assert "--policy" in ugb("run", "mock:ball", "--deterministic", code=2).err

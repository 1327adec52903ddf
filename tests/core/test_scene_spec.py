import json

import pytest

import unity_gym_bridge as ugb

SENSORS = [ugb.SensorSpec("œil", (4, 5, 3), compressed=True), ugb.SensorSpec("", (0,), goal=True)]
SPEC = ugb.SceneSpec(
    {"A": ugb.BehaviorSpec(SENSORS, ugb.ActionSpec(1, [3]))}, {"A": 2}, {"A"}, "1.5.0", "4.0.0"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_spec_loads_equal(tmp_path, encoding):
    path = tmp_path / "spec.json"
    SPEC.save(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert ugb.SceneSpec.load(path) == SPEC


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "upgrade"),
        ('"format"', '"kind"', "not a scene spec"),
        ('"agents": 2', '"agents": "2"', r"behaviors\['A'\].agents must be int"),
        ('"agents": 2', '"agnets": 2', "unknown key 'agnets'"),
        ("[4, 5, 3]", "[4, -5, 3]", r"sensors\[0\].shape\[1\]"),
        ("[4, 5, 3]", "[4, 5]", "height, width, channels"),
        ("[3]", "[0]", r"actions.discrete_branches\[0\]"),
        ("}}}}", "}}", "line 1 column"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, old, new, words):
    text = json.dumps(json.loads(SPEC.to_json()))
    assert old in text
    (tmp_path / "spec.json").write_text(text.replace(old, new))
    with pytest.raises(ugb.FileFormatError, match=rf"spec\.json.*{words}"):
        ugb.SceneSpec.load(tmp_path / "spec.json")

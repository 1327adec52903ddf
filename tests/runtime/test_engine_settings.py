import pytest

import unity_gym_bridge as ugb
from tests.support.processes import free_port
from unity_gym_bridge import mock

WINDOW = {"width": 84, "height": 84, "quality_level": 5}
UNCAPPED = {"target_frame_rate": -1}
FAST = {**UNCAPPED, "time_scale": 20, "capture_frame_rate": 60}


def received(scene=None, **options):
    ugb.make(scene := scene or mock.load("line"), **options).close()
    return scene.launches[-1].engine


@pytest.mark.parametrize(
    ("options", "engine"),
    [
        ({}, WINDOW | FAST),
        ({"time_scale": 5}, WINDOW | FAST | {"time_scale": 5}),
        ({"time_scale": 1}, WINDOW | UNCAPPED | {"time_scale": 1}),
        ({"engine": {"time_scale": 1}}, WINDOW | UNCAPPED | {"time_scale": 1}),
        ({"time_scale": None}, WINDOW | UNCAPPED),
        ({"graphics": True}, FAST),
        ({"render_mode": "human"}, FAST),
        ({"graphics": True, "engine": {"quality_level": 2}}, FAST | {"quality_level": 2}),
        ({"engine": {"capture_frame_rate": 0}}, WINDOW | FAST | {"capture_frame_rate": 0}),
        ({"engine": {"width": None, "quality_level": None}}, FAST),
        (
            {"time_scale": 1, "engine": {"capture_frame_rate": 60}},
            WINDOW | FAST | {"time_scale": 1},
        ),
    ],
)
def test_the_defaults_are_the_trainers_and_each_can_be_overridden(options, engine):
    assert received(**options) == engine


def test_an_old_player_keeps_its_time_scale_unless_a_setting_is_chosen():
    def old():
        return mock.load("line", protocol="0.15.0")

    assert received(old(), time_scale=None) == {}
    assert received(old()).items() >= {"time_scale": 20, **WINDOW}.items()
    assert received(old(), time_scale=None, engine={"quality_level": 2})["quality_level"] == 2


def test_a_time_scale_that_unity_would_clamp_gets_a_warning():
    with pytest.warns(ugb.UnityWarning, match="0.25.*below 1 to 1"):
        assert "capture_frame_rate" not in received(time_scale=0.25)
    port = free_port()
    with (
        pytest.warns(ugb.UnityWarning, match="Editor lowers it to 100"),
        pytest.raises(ugb.PlayerTimeoutError),
    ):
        ugb.make("editor", time_scale=500, port=port, connect_timeout=0.01)

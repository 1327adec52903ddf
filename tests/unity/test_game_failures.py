"""What we say when a game on the real player throws, crashes or cannot connect."""

import shutil
import tempfile

import pytest

import unity_gym_bridge as ugb

pytestmark = pytest.mark.filterwarnings("error::unity_gym_bridge.UnityWarning")
both_versions = pytest.mark.parametrize("version", ["2.0.1", "4.0.0"])
THROWING = ["--scene", "probe", "--agents", "3", "--throw-from", "10"]


@pytest.fixture(autouse=True)
def logs_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def play(env, steps=20, seed=None):
    env.reset(seed=seed)
    for _ in range(steps):
        env.step(env.action_space.sample())


@both_versions
def test_a_game_that_throws_every_tick_gives_one_warning_and_keeps_its_log(
    real_player, version, tmp_path
):
    with ugb.make_vec(real_player(version), args=THROWING, players=2) as env:
        with pytest.warns(ugb.UnityWarning, match=r"own bug\n +at Probe\.OnAction") as caught:
            play(env)
        play(env, seed=1)
    (warning,), (log,) = caught, tmp_path.rglob("*.log")
    assert str(log) in str(warning.message)
    assert log.read_text().count("own bug") > 5


@both_versions
def test_raise_stops_at_the_step_that_threw_and_the_counts_add_up(real_player, version):
    args = ["--scene", "probe", "--agents", "3", "--throw-at", "4"]
    with ugb.make_vec(real_player(version), args=args, game_errors="raise") as env:
        with pytest.raises(ugb.GameError) as caught:
            play(env)
        assert env.counts.actions_given == 3 * 4
        play(env)
        c = env.counts
    assert caught.value.text == "InvalidOperationException: the game's own bug"
    assert caught.value.frames[0].startswith("Probe.OnActionReceived")
    assert c.abandoned == 3
    assert c.reward_dropped > 0
    assert c.actions_given == c.transitions + c.outstanding + c.ignored + c.abandoned
    assert c.reward_received == pytest.approx(
        c.reward_in_transitions + c.reward_initial + c.reward_dropped
    )


def test_exceptions_after_the_last_step_do_not_count(real_player, tmp_path):
    with ugb.make_vec(real_player(), args=THROWING, log_dir=tmp_path, game_errors="raise") as env:
        play(env, steps=8)
    assert "own bug" in next(tmp_path.glob("*.log")).read_text()  # it ends its frame as it quits


@pytest.mark.parametrize("value", ["own.txt", "-", "/dev/stdout"])
def test_a_users_own_log_file_is_watched(real_player, value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.txt").write_text("StaleException: of an earlier run\n")
    with (
        ugb.make_vec(
            real_player(), args=[*THROWING, "-logFile", value], game_errors="raise"
        ) as env,
        pytest.raises(ugb.GameError, match="own bug"),
    ):
        play(env)


def test_an_exception_at_start_is_named_in_the_failure_to_connect(real_player):
    with (
        pytest.warns(ugb.UnityWarning, match="own bug"),
        pytest.raises(ugb.PlayerTimeoutError, match=r"game threw .*own bug\n +at Boot\.Run"),
    ):
        ugb.make(real_player(), args=["--throw-at-start"], connect_timeout=6)


@both_versions
def test_a_player_without_grpcs_library_fails_without_the_timeout(real_player, version, tmp_path):
    lacking = shutil.ignore_patterns("*grpc_csharp_ext*")
    build = shutil.copytree(real_player(version).parent, tmp_path / "build", ignore=lacking)
    with pytest.raises(ugb.PlayerExitedError, match=r"gave up.*grpc_csharp_ext") as caught:
        ugb.make(build)
    shutil.rmtree(build)
    assert "connect_timeout" not in str(caught.value)


def test_a_native_crash_gets_the_hints(real_player):
    with (
        pytest.raises(ugb.PlayerExitedError, match=r"(?s)SIGABRT.*native code.*camera sensor"),
        ugb.make_vec(real_player(), args=["--scene", "probe", "--crash-at", "5"]) as env,
    ):
        play(env)


def test_a_camera_on_a_player_without_a_graphics_device_warns(real_player):
    with pytest.warns(ugb.UnityWarning, match="Forcing GfxDevice: Null") as caught:
        ugb.make_vec(real_player(), args=["--scene", "camera"], graphics=True, players=2).close()
    assert len(caught) == 1

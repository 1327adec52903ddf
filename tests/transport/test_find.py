import sys
from pathlib import Path

import pytest

from unity_gym_bridge.core.errors import LaunchError
from unity_gym_bridge.transport.find import find_executable

# The executable first, then what Unity puts beside it.
LAYOUTS = {
    "linux": ["Game.x86_64", "Game.x86", "Game_Data/level0", "UnityPlayer.so", "Game_s.debug"],
    "darwin": ["Game.app/Contents/MacOS/Game", "Game.app/Contents/Info.plist"],
    "win32": ["Game.exe", "Game_Data/level0", "UnityCrashHandler64.exe", "unins000.exe"],
}
NAMES = {"linux": "Game.x86_64", "darwin": "Game.app", "win32": "Game.exe"}


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch(0o755)
    return folder / names[0]


@pytest.mark.parametrize("platform", LAYOUTS)
@pytest.mark.parametrize("folder_name", ["my builds/v1.2", "my.apps/[a]x.exe.d"])
@pytest.mark.parametrize("kind", [str, Path])
def test_every_way_to_name_a_build_finds_it(tmp_path, platform, folder_name, kind):
    folder = tmp_path / folder_name
    executable = create(folder, *LAYOUTS[platform])
    for path in [executable, folder, folder / "Game", *(folder / n for n in NAMES.values())]:
        assert find_executable(kind(path), platform=platform) == executable


def test_relative_and_home_paths_become_absolute(tmp_path, monkeypatch):
    executable = create(tmp_path / "builds", *LAYOUTS["linux"])
    monkeypatch.chdir(tmp_path / "builds")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    for path in ["Game", ".", "../builds/", "~/builds/Game"]:
        assert find_executable(path, platform="linux") == executable


@pytest.mark.parametrize(
    ("platform", "files", "given"),
    [
        ("linux", ["Game-1.2.x86_64"], "Game-1.2"),
        ("linux", ["Game.x86_64", "Game/notes.txt"], "Game"),
        ("linux", ["Game", "Game_Data/level0", "run.sh"], "."),
        ("linux", ["Game.x86_64", "._Game.x86_64"], "."),
        ("win32", ["GAME.EXE", "UnityCrashHandler32.exe"], "."),
        ("darwin", ["New.app/Contents/MacOS/Old", "New.app/Contents/MacOS/.DS_Store"], "New"),
    ],
)
def test_the_executable_is_found_in_unusual_layouts(tmp_path, platform, files, given):
    executable = create(tmp_path, *files)
    assert find_executable(tmp_path / given, platform=platform) == executable


@pytest.mark.parametrize("platform", LAYOUTS)
def test_a_wrong_path_lists_what_was_tried_and_is_no_glob(tmp_path, platform):
    create(tmp_path, *LAYOUTS[platform])
    with pytest.raises(LaunchError, match="Tried") as caught:
        find_executable(tmp_path / "G[a]me", platform=platform)
    assert str(tmp_path / NAMES[platform].replace("a", "[a]", 1)) in str(caught.value)


@pytest.mark.parametrize("platform", LAYOUTS)
def test_several_builds_are_listed(tmp_path, platform):
    create(tmp_path, *LAYOUTS[platform], *(n.replace("Game", "Other") for n in LAYOUTS[platform]))
    with pytest.raises(LaunchError, match="several builds") as caught:
        find_executable(tmp_path, platform=platform)
    listed = [Path(line.strip()).name for line in str(caught.value).splitlines()[1:]]
    assert listed == [NAMES[platform], NAMES[platform].replace("Game", "Other")]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no execute bit")
@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_missing_execute_bit_names_the_fix(tmp_path, platform):
    executable = create(tmp_path / "my builds", *LAYOUTS[platform])
    executable.chmod(0o644)
    with pytest.raises(LaunchError) as caught:
        find_executable(tmp_path / "my builds", platform=platform)
    assert f"chmod +x '{executable}'" in str(caught.value)


def test_things_that_hold_no_build(tmp_path):
    (tmp_path / "Game.app").mkdir()
    with pytest.raises(LaunchError, match="holds no executable"):
        find_executable(tmp_path, platform="darwin")
    with pytest.raises(LaunchError, match="only a build for another system"):
        find_executable(tmp_path, platform="linux")
    with pytest.raises(LaunchError, match="empty"):
        find_executable("")

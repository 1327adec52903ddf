"""Every loader and command reports a missing file in the same way."""

import pickle

import pytest

from unity_gym_bridge import FileFormatError, SceneSpec, load_demos, load_onnx, make, mock

LOADERS = {
    "SceneSpec.load": SceneSpec.load,
    "spec=": lambda path: make("mock:line", spec=path),
    "mock.like": mock.like,
    "load_demos": load_demos,
    "load_onnx": load_onnx,
    "playback:": lambda path: make(f"playback:{path}"),
}


@pytest.mark.parametrize("name", ["absent", "a file/absent"])
@pytest.mark.parametrize("loader", LOADERS)
def test_a_loader_raises_one_error_that_names_the_path(loader, name, tmp_path):
    (tmp_path / "a file").touch()
    with pytest.raises(FileNotFoundError, match=r"^There is no ") as caught:
        LOADERS[loader](tmp_path / name)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, FileFormatError)
    assert isinstance(copy, FileNotFoundError)
    assert f"{tmp_path / name}. Check the path." in str(copy)


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("demo {}", "absent.demo"),
        ("inspect playback:{}", "absent.ugb"),
        ("run playback:{}", "absent.ugb"),
        ("run mock:line --policy {}", "absent.onnx"),
        ("mock {} out", "absent.json"),
        ("mock {}:Mine out", "absent.py"),
    ],
)
def test_a_command_names_the_path(ugb, command, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    err = ugb(*command.format(file).split(), code=1).err
    assert "Error: There is no " in err
    assert f"{file}. Check the path." in err

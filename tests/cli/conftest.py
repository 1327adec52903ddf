from types import SimpleNamespace

import pytest

from unity_gym_bridge import mock
from unity_gym_bridge.cli import main


@pytest.fixture
def ugb(capfd, monkeypatch):
    """Runs the command in this process. A mock scene among the words becomes "mock:custom"."""
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(variable, raising=False)

    def call(*words, code=0):
        for word in words:
            if isinstance(word, mock.Scene):
                monkeypatch.setitem(mock.scenes.SCENES, "custom", lambda scene=word: scene)
        with pytest.raises(SystemExit) as end:
            main(["mock:custom" if isinstance(w, mock.Scene) else str(w) for w in words], "ugb")
        out, err = capfd.readouterr()
        assert end.value.code == code, err
        # `rows` ignores how tables are padded.
        return SimpleNamespace(out=out, err=err, rows=[line.split() for line in out.splitlines()])

    return call

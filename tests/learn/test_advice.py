"""Where `ugb learn` puts a cause in the words of the trainer's user."""

import os

import pytest


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "It holds no settings"),
        ("\ufeffbehaviors:\r\n  Ball:\r\n  max_steps: 1\r\n", "'Ball' has no settings under it"),
    ],
    ids=["empty", "indentation"],
)
def test_a_configuration_of_the_wrong_shape_is_explained(trainer, config, cause):
    assert cause in trainer.run(config, "--env", "mock:ball", code=1)


@pytest.mark.skipif(bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)), reason="has a display")
def test_a_build_without_a_display_gets_the_trainers_flag(trainer):
    build = trainer.folder / "Game.x86_64"
    build.write_text("#!/bin/sh\nexit 1\n")
    build.chmod(0o755)
    output = trainer.run("default_settings: {}", "--env", build, code=1)
    assert "`xvfb-run -a` before the command, or --no-graphics" in output

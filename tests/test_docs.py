"""The README, the docs and the example must run, and must name what exists."""

import inspect
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import unity_gym_bridge as ugb
from tests.support.demos import write_expert_demo
from tests.support.extras import skipping_missing_extras
from tests.support.snippets import PYTHON_BLOCK, multi_agent_snippets
from unity_gym_bridge.cli import main
from unity_gym_bridge.envs.view import View, ViewOptions

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
VIEWS = [name for name in ugb.__all__ if name.startswith("make")]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def found_in_pages(pattern):
    """A test case for each match's first group, named after its page and line."""
    return [
        pytest.param(match[1], id=f"{page.name}:{text[: match.start()].count(chr(10)) + 1}")
        for page in PAGES
        for text in [read(page)]
        for match in re.finditer(pattern, text, re.MULTILINE)
    ]


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The pages call the reader's build "builds/MyGame". Here that is a mock build."""
    ugb.mock.write_build("ball", tmp_path / "builds/MyGame")
    write_expert_demo(tmp_path / "demos/Expert.demo")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("users_folder")
@pytest.mark.filterwarnings("error::unity_gym_bridge.UnityWarning")
@pytest.mark.parametrize("code", found_in_pages(PYTHON_BLOCK))
def test_python_block_runs(code):
    if code in multi_agent_snippets().values():
        pytest.skip("runs in tests/integrations/test_multi_agent.py, beside its library")
    with skipping_missing_extras():
        exec(code, {"__name__": "__main__"})


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("command", found_in_pages(r"^ugb ([^>\n]*)"))
def test_command_runs(command):
    if command.startswith("learn "):
        pytest.skip("changes its process for good, so it runs in tests/learn")
    assert not main(shlex.split(command, comments=True), "ugb", standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", read(page))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read("README.md")] == []


def undocumented(names, page):
    return [name for name in names if not re.search(rf"`{name}\b", read(page))]


def test_every_option_and_method_is_documented():
    names = {*ViewOptions.__annotations__, *(name for name in dir(View) if name[0] != "_")}
    for name in [*VIEWS, "inspect", "connect"]:
        names |= {name, *inspect.signature(getattr(ugb, name)).parameters} - {"options"}
    assert undocumented(names, "docs/options.md") == []
    assert undocumented([field.name for field in fields(ugb.Counts)], "docs/episodes.md") == []


def test_every_view_and_wrapper_is_documented():
    names = {*VIEWS, *ugb.wrappers.__all__, *ugb.PoolStep._fields}
    names |= {field.name for batch in (ugb.Decisions, ugb.Terminals) for field in fields(batch)}
    names |= {name for name in vars(ugb.UnityPoolEnv) if name[0] != "_"}
    assert undocumented(names, "docs/views.md") == []


def test_every_mock_scene_is_documented():
    assert (
        undocumented([f'"mock:{name}' for name in ugb.mock.scenes.SCENES], "docs/options.md") == []
    )


def test_every_flag_is_documented():
    flags = {flag for c in main.commands.values() for p in c.params for flag in p.opts}
    flags = {flag for flag in flags if flag.startswith("--")}
    pages = ("docs/commands.md", "docs/mocks.md", "docs/demos.md")
    assert set.intersection(*(set(undocumented(flags, page)) for page in pages)) == set()


def test_quickstart_follows_its_build_and_seed(tmp_path):
    def output(*words):
        command = [sys.executable, ROOT / "examples/quickstart.py", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    default = output()
    assert len(re.findall(r"Episode \d: return -?\d", default)) == 5
    assert output("--build", ugb.mock.write_build("line", tmp_path), "--seed", "0") == default
    assert output("--seed", "1") != default
    assert "(36, 36, 3)" in output("--build", "mock:grid")

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run_pytest(folder, source, monkeypatch):
    (folder / "test_user.py").write_text(textwrap.dedent(source))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "ugb_pytest_plugin"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_fixture_closes_its_envs_and_fails_a_test_that_leaks(tmp_path, monkeypatch):
    source = """
        import gc, pytest, unity_gym_bridge as ugb
        scene = ugb.mock.load("line")

        @pytest.fixture(scope="module")
        def shared():
            with ugb.make("mock:line") as env:
                yield env

        def test_fails_by_itself(unity):
            unity.make_vec(scene, players=2)
            unity.manage(ugb.connect(scene))
            raise KeyError

        def test_leaks(unity):
            ugb.make_vec(scene)
            gc.collect()

        def test_leaves_wider_fixtures_alone(unity, shared):
            assert [launch.closed for launch in scene.launches] == [True] * 4

        def test_the_wider_fixture_still_works(shared):
            shared.reset()
    """
    output = run_pytest(tmp_path, source, monkeypatch)
    assert "1 failed, 3 passed, 1 error" in output
    assert "ERROR test_user.py::test_leaks" in output
    assert "left players of <mock scene Line> running" in output


def test_a_run_that_does_not_use_it_imports_nothing(tmp_path, monkeypatch):
    source = """
        import sys
        def test_it():
            assert "ugb_pytest_plugin" in sys.modules
            assert not {"numpy", "gymnasium", "unity_gym_bridge"} & set(sys.modules)
    """
    assert "1 passed" in run_pytest(tmp_path, source, monkeypatch)

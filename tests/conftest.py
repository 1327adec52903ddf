import os
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real Unity data that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "wire").is_dir():
        pytest.skip("the real Unity data in ../shared is absent")
    return folder


@pytest.fixture(scope="session")
def peer():
    """The folder of the C# peer: Unity's own ML-Agents runtime, launchable like a build."""
    if not os.environ.get("UGB_PEER"):
        pytest.skip("UGB_PEER does not name the folder of a built C# peer")
    return Path(os.environ["UGB_PEER"])


@pytest.fixture(scope="session")
def unity():
    """`unity(version)` is the path of the real player with that version of ML-Agents."""
    if not os.environ.get("UGB_UNITY"):
        pytest.skip("needs the real Unity player; run `make test-unity`")
    require_loopback_only()
    return lambda version="4.0.0": Path(os.environ["UGB_UNITY"], version, "Game.x86_64")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "unity" in item.fixturenames:
            item.add_marker("unity")


def require_loopback_only():
    if any(name != "lo" and state.isup for name, state in psutil.net_if_stats().items()):
        pytest.skip("needs a network namespace that has only loopback")


@pytest.fixture
def loopback_network(monkeypatch):
    """For Ray and mlagents-envs, which listen on every interface; `make test-all` confines them."""
    require_loopback_only()
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")

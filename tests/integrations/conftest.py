import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.support.ledger import Body


@pytest.fixture(params=["box", "dict"])
def truth(request, monkeypatch):
    """Gives the ledger's bodies one sensor or two, and reads the truth from an observation."""
    if request.param == "box":
        return np.asarray
    observe, sensors = Body.observe, [ugb.SensorSpec(name, (6,)) for name in ("a", "b")]
    monkeypatch.setattr(Body, "spec", ugb.BehaviorSpec(sensors, ugb.ActionSpec(1)))
    monkeypatch.setattr(Body, "observe", lambda body: [observe(body)] * 2)
    return lambda obs: np.asarray(obs["b"])

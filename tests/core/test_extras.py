import sys

import pytest

from unity_gym_bridge.core.extras import needs_extra


@pytest.mark.parametrize(
    ("extra", "minor", "too_old"),
    [("tianshou", 10, True), ("minari", 10, True), ("tianshou", 11, False), ("sb3", 10, False)],
)
def test_a_missing_library_names_the_python_that_it_needs(monkeypatch, extra, minor, too_old):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor, 0))
        with pytest.raises(ImportError, match=rf"\[{extra}\]") as caught, needs_extra(extra):
            raise ImportError("No module")
    assert ("Python 3.11 or later" in str(caught.value)) == too_old

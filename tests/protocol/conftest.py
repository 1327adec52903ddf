import pytest

from unity_gym_bridge.protocol import png


@pytest.fixture(params=["pillow", "libpng"])
def png_decoder(request, monkeypatch):
    """Runs a test as in a default install, and with the `png` extra."""
    if request.param == "pillow":
        monkeypatch.setattr(png, "_libpng", lambda: None)
    elif not png._libpng():
        pytest.skip("needs the png extra")

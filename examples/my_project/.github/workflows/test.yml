name: test
on: [push, pull_request]
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # unity-gym-bridge is not on PyPI: keep its wheel (from `pip wheel --no-deps`) in vendor/.
      - run: pip install pytest vendor/unity_gym_bridge-*.whl
      - run: python -m pytest
  check-game:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install vendor/unity_gym_bridge-*.whl
      # A stand-in. Replace this step with the one that builds or downloads your Linux player.
      - run: ugb mock ball builds/MyGame
      - run: ugb check builds/MyGame --spec game.json --strict --seed 0

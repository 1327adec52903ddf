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

from contextlib import contextmanager

import pytest


@contextmanager
def skipping_missing_extras():
    """Skip the test if its code needs an optional library that is not installed."""
    try:
        yield
    except ImportError as error:
        if "pip install" not in str(error):
            raise
        pytest.skip(str(error))

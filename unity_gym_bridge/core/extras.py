"""One message for every optional library that is not installed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# pyproject.toml leaves these out on Python 3.10, where installing the extra would not help.
_NEED_PYTHON_3_11 = {"minari": "Minari 0.5.4", "tianshou": "Tianshou 2"}


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the install command to an `ImportError` from the imports inside."""
    try:
        yield
    except ImportError as error:
        caveat = ""
        if (library := _NEED_PYTHON_3_11.get(extra)) and sys.version_info < (3, 11):
            caveat = f" Move to Python 3.11 or later first: {library} has no release for 3.10."
        raise ImportError(
            f'{error}. This needs the "{extra}" extra.{caveat} '
            f'In a clone: pip install ".[{extra}]". '
            f'Elsewhere, with the package installed: pip install "unity-gym-bridge[{extra}]".',
            name=error.name,
        ) from error

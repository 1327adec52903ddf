"""One message for every optional library that is not installed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the install command to an `ImportError` from the imports inside."""
    try:
        yield
    except ImportError as error:
        caveat = ""
        if extra == "tianshou" and sys.version_info < (3, 11):
            caveat = " Move to Python 3.11 or later first: Tianshou 2 has no release for 3.10."
        raise ImportError(
            f'{error}. This needs the "{extra}" extra.{caveat} '
            f'In a clone: pip install ".[{extra}]". '
            f'Elsewhere, with the package installed: pip install "unity-gym-bridge[{extra}]".',
            name=error.name,
        ) from error

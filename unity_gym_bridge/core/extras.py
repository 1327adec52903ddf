"""One message for every optional library that is not installed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add the install command to an `ImportError` from the imports inside."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f'{error}. This needs the "{extra}" extra. In a clone: pip install ".[{extra}]". '
            f'Elsewhere, with the package installed: pip install "unity-gym-bridge[{extra}]".',
            name=error.name,
        ) from error

"""Names the stage at which a player failed in its errors, and logs each stage's outcome.

The stages are find, launch, connect, handshake, first decision, step and close. Each log record
has the attribute `stage`.
"""

from __future__ import annotations

import logging

from unity_gym_bridge.core.errors import UnityError
from unity_gym_bridge.core.text import printable_lines

logger = logging.getLogger("unity_gym_bridge.stages")


def passed(stage: str) -> None:
    logger.debug("%s: ok", stage, extra={"stage": stage})


def failed(stage: str, error: UnityError, details: str = "") -> None:
    """Put the stage before the error's text, and the details after it."""
    logger.debug("%s: failed", stage, extra={"stage": stage})
    error.args = (printable_lines(f"Failed at the {stage} stage. {error} {details}".strip()),)


def failed_to_close(reason: str) -> None:
    """Only logs, since a `close` that raises would hide the error that led to it."""
    logger.warning("Failed at the close stage. %s", reason, extra={"stage": "close"})

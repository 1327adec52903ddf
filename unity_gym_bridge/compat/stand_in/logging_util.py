"""Loggers that print to standard output and share one level."""

from __future__ import annotations

import logging
import sys

NOTSET, DEBUG, INFO, WARNING = logging.NOTSET, logging.DEBUG, logging.INFO, logging.WARNING
ERROR, CRITICAL, FATAL = logging.ERROR, logging.CRITICAL, logging.FATAL

_BRIEF = logging.Formatter("[%(levelname)s] %(message)s")
_DETAILED = logging.Formatter(
    "%(asctime)s %(levelname)s [%(filename)s:%(lineno)d] %(message)s", "%Y-%m-%d %H:%M:%S"
)

_handler = logging.StreamHandler(sys.stdout)
_handler.setFormatter(_BRIEF)
_names: set[str] = set()
_level = NOTSET


def get_logger(name: str) -> logging.Logger:
    """The logger of this name, which follows `set_log_level`."""
    _names.add(name)
    logger = logging.getLogger(name)
    logger.addHandler(_handler)
    if _level != NOTSET:
        logger.setLevel(_level)
    return logger


def set_log_level(log_level: int) -> None:
    """Set the level of every logger, present and future. At DEBUG, lines give time and place."""
    global _level
    _level = log_level
    _handler.setFormatter(_DETAILED if log_level == DEBUG else _BRIEF)
    for name in _names:
        logging.getLogger(name).setLevel(log_level)

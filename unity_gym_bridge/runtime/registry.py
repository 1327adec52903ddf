"""Keeps track of the open envs and players of this process."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class _Closable(Protocol):
    def close(self) -> None: ...


_open: weakref.WeakKeyDictionary[_Closable, str] = weakref.WeakKeyDictionary()
_watchers: list[list[_Closable]] = []
_lock = threading.RLock()


def register(owner: _Closable, description: str) -> None:
    with _lock:
        _open[owner] = description
        for opened in _watchers:
            opened.append(owner)


def unregister(owner: _Closable) -> None:
    with _lock:
        _open.pop(owner, None)


def still_open() -> dict[_Closable, str]:
    """Whatever owns running players, with the build that it was opened on."""
    with _lock:
        return dict(_open)


@contextmanager
def watching() -> Iterator[list[_Closable]]:
    """Collect whatever is opened meanwhile, and keep it from being closed as garbage."""
    opened: list[_Closable] = []
    _watchers.append(opened)
    try:
        yield opened
    finally:
        _watchers[:] = [other for other in _watchers if other is not opened]


@atexit.register
def close_all() -> None:
    """Close every env and player that this process has open, such as those a notebook has lost."""
    for owner in still_open():
        owner.close()


def _forget_the_parents() -> None:
    global _lock
    _lock = threading.RLock()  # another thread may have held it at the fork
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)

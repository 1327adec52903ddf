"""Runs Python files that the user names on the command line."""

from __future__ import annotations

import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any


class UserCodeError(ValueError):
    """The user's own code raised. The message has their traceback."""


def names_in_file(path: Path) -> dict[str, Any]:
    """Run a file, with the search path that `python` would give it."""
    path = path.absolute()
    sys.path.insert(0, str(path.parent))
    return runpy.run_path(str(path))


def call_user_code(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call it with its prints on stderr, since stdout is for the command's result."""
    try:
        with redirect_stdout(sys.stderr):
            return function(*args)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        raise UserCodeError(f"{name} failed.\n{text.rstrip()}") from error

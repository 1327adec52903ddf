"""Windows batch files, whose arguments cmd.exe reads as a program: `&` starts another command."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from unity_gym_bridge.core.errors import LaunchError

BATCH_SUFFIXES = (".cmd", ".bat")

# cmd.exe reads a batch file in the console's code page. Mock builds of every release have the
# second line, in UTF-8.
_USE_UTF8 = "@chcp 65001 >nul\r\n"
_MOCK_SCRIPT = re.compile(r'(?:@chcp 65001 >nul\s+)?@"([^"]+)" "%~dp0([^"]*player\.py)" %\*\s*')
_PLAIN_WORD = re.compile(r"[\w.:\\/+-]+")


def mock_script(python: str, entry_point: str) -> str:
    """Return the batch file of a mock build, whose entry point is relative to that file."""
    line = f'@"{python.replace("%", "%%")}" "%~dp0{entry_point}" %*\r\n'
    return line if line.isascii() else _USE_UTF8 + line


def program_words(executable: Path) -> list[str]:
    """Return the words that start a build. A mock build's Python is started without cmd.exe."""
    if executable.suffix.lower() == ".cmd" and os.access(executable, os.R_OK):
        script = executable.read_bytes().decode(errors="replace")
        if mock := _MOCK_SCRIPT.fullmatch(script):
            return [mock[1].replace("%%", "%"), str(executable.parent / mock[2])]
    return [str(executable)]


def through_cmd(argv: Sequence[str | None]) -> list[str | None] | None:
    """If `argv` starts a batch file, return words that run it once they are joined by spaces.

    None, which stands for the port, is kept.

    Raises:
        LaunchError: cmd.exe would change a word, however it were quoted.
    """
    program, *arguments = argv
    if os.name != "nt" or not program or not program.lower().endswith(BATCH_SUFFIXES):
        return None
    if (script := shutil.which(program)) is None:
        return None  # starting it reports that it is missing
    shell = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return [f'"{shell}"', *cmd_arguments(os.path.abspath(script), arguments)]


def cmd_arguments(script: str, arguments: Sequence[str | None]) -> list[str | None]:
    """Return the quoted arguments with which cmd.exe runs a batch file, as for `through_cmd`."""
    words = [script, *filter(None, arguments)]
    if unsafe := [word for word in words if re.search(r'["%\r\n]', word)]:
        raise LaunchError(
            f"{unsafe[0]!r} cannot be passed safely to the batch file {script}, as cmd.exe "
            'interprets ", % and line breaks. Leave those out of the paths and args=, or '
            "start an .exe instead."
        )
    quoted = [word if word is None else _quoted(word) for word in arguments]
    # No AutoRun commands and no !variables!. /s drops the outermost quotes, and only those.
    return ["/d", "/v:off", "/s", "/c", f'""{script}"', *quoted, '"']


def _quoted(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word
    # To the program that the batch file starts, a backslash would escape the closing quote.
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", word) + '"'

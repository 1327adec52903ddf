"""The command line and environment that a player starts with."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

# gRPC in the player would send even its call to localhost through these.
_PROXY_VARIABLES = frozenset({"grpc_proxy", "http_proxy", "https_proxy"})


@dataclass(frozen=True)
class PlayerCommand:
    """How to start a player. It holds no port and no open file, so it serves many launches.

    Attributes:
        executable: What `find_executable` returned.
        args: The user's arguments for the player. They go last.
        launcher: Words that go before the executable, such as `["xvfb-run", "-a"]`.
        graphics: Whether the player may open a window and render.
        port_flags: Flags that are each followed by the port.
        log_dir: Where logs are kept. None means a temporary folder.
    """

    executable: Path
    args: tuple[str, ...]
    launcher: tuple[str, ...]
    graphics: bool
    port_flags: tuple[str, ...]
    log_dir: Path | None

    def __post_init__(self) -> None:
        for flag in self.port_flags:
            if flag in self.args:
                others = [other for other in self.port_flags if other != flag]
                raise ValueError(
                    f"args holds {flag}, which already tells the player where to connect. Choose "
                    f"the port with port=, or pass port_flags={others} if the flag is the game's "
                    "own."
                )

    def argv(self, log_file: Path) -> list[str | None]:
        """Return the command line, with None wherever the port goes once it is bound."""
        words: list[str | None] = [*self.launcher, str(self.executable)]
        if not self.graphics:
            words += ["-nographics", "-batchmode"]
        for flag in self.port_flags:
            words += [flag, None]
        if self._log_flag_index() is None:
            words += ["-logFile", str(log_file)]
        return [*words, *self.args]

    def log_file(self, default: Path) -> Path | None:
        """Return where the player will write its log, or None if that is its standard output."""
        index = self._log_flag_index()
        if index is None:
            return default
        value = self.args[index + 1 : index + 2]
        if not value or value[0].startswith("-") or value[0] in ("", "/dev/stdout", "/dev/stderr"):
            return None
        return Path(value[0]).absolute()

    def _log_flag_index(self) -> int | None:
        return next((i for i, arg in enumerate(self.args) if arg.lower() == "-logfile"), None)


def player_environment() -> dict[str, str]:
    """Return a copy of this process's environment variables, less the proxies."""
    return {k: v for k, v in os.environ.items() if k.lower() not in _PROXY_VARIABLES}

"""The mock player in this process, behind the same bytes as a real one."""

from __future__ import annotations

import contextlib
import time

from unity_gym_bridge.core.errors import PlayerExitedError
from unity_gym_bridge.mock.player import Player
from unity_gym_bridge.mock.scene import Scene
from unity_gym_bridge.transport.base import Transport


class MockTransport(Transport):
    """Plays a copy of a scene inside `receive`.

    An exception from the scene's own code comes out of `receive` as it is, and ends the player.
    """

    def __init__(self, scene: Scene) -> None:
        self._player = Player(scene)
        self._conversation = self._player.run()
        self._answer: bytes | None = None
        self._request: bytes | None = None
        self._awaits_answer = False
        self._answered_at = 0.0
        self._exit_code = 0

    def receive(self, timeout: float | None) -> bytes | None:
        if self._player.launch.closed:
            raise self._exited()
        if self._awaits_answer:
            return None
        if self._request is None:
            self._request = self._advance()
            if self._request is None:
                return None
        # Counted from the answer, so that several slow players overlap as processes would.
        remaining = self._answered_at + self._player.sleep_seconds - time.monotonic()
        if remaining > 0:
            if timeout is not None and timeout < remaining:
                time.sleep(max(timeout, 0))
                return None
            time.sleep(remaining)
        request, self._request, self._awaits_answer = self._request, None, True
        return request

    def send(self, message: bytes) -> None:
        if not (self._awaits_answer or self._player.launch.closed):
            raise RuntimeError("The mock player has no message that waits for an answer.")
        self._answer, self._awaits_answer = message, False
        self._answered_at = time.monotonic()

    def close(self, grace_seconds: float = 0.0) -> None:
        self._player.launch.closed = True
        # A signal handler may close us from within the scene's code.
        with contextlib.suppress(ValueError):
            self._conversation.close()

    def describe(self) -> str:
        name = type(self._player.launch.scene).__name__
        return f"The player is the mock scene {name}, in this process."

    def _advance(self) -> bytes | None:
        answer, self._answer = self._answer, None
        try:
            return self._conversation.send(answer)
        except StopIteration:
            self.close()
            raise self._exited() from None
        except BaseException:
            self._exit_code = 1
            self.close()
            raise

    def _exited(self) -> PlayerExitedError:
        how = "stopped after an exception" if self._exit_code else "quit"
        return PlayerExitedError(f"The player has {how}. {self.describe()}", self._exit_code)

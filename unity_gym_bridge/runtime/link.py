"""One run of one player: a `Connection` joined to a `Transport`, with deadlines."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.errors import (
    LaunchError,
    NonFiniteError,
    Notices,
    PlayerExitedError,
    PlayerTimeoutError,
    ProtocolError,
    UnityError,
)
from unity_gym_bridge.core.step_result import BatchedStepResult
from unity_gym_bridge.protocol.connection import Connection
from unity_gym_bridge.protocol.statistics import Statistics
from unity_gym_bridge.runtime.builds import Build
from unity_gym_bridge.runtime.options import Parameters, Settings
from unity_gym_bridge.transport import stages
from unity_gym_bridge.transport.base import LONGEST_WAIT_SECONDS
from unity_gym_bridge.transport.log_watch import LogWatch

QUIT_GRACE_SECONDS = 5.0
_RUN_IN_BACKGROUND = "A game with a window also needs Run In Background, in its Player Settings."

Results = dict[str, BatchedStepResult]


class Stage(enum.Enum):
    CONNECTING = enum.auto()  # waiting for Unity's versions
    SHAKING_HANDS = enum.auto()  # waiting for its second, empty message
    PAUSED = enum.auto()  # Unity waits for our answer
    PLAYING = enum.auto()  # we wait for its next entries
    QUITTING = enum.auto()
    CLOSED = enum.auto()


class PlayerLink:
    """Never blocks unless asked to, so that one thread can drive many players."""

    def __init__(
        self,
        build: Build,
        settings: Settings,
        *,
        index: int,
        seed: int,
        parameters: Parameters,
        side_channels: Sequence[Any],
        stats: Statistics,
        notices: Notices | None = None,
    ) -> None:
        notices = notices or Notices()
        self.connection = Connection(
            seed=seed,
            num_areas=settings.num_areas,
            engine=settings.engine,
            side_channels=side_channels,
            stats=stats,
            image_order=settings.image_order,
            float_images=settings.float_images,
            nonfinite=settings.nonfinite,
            limits=settings.limits,
            notices=notices,
        )
        self.connection.set_parameters(parameters)
        self._timeout = settings.timeout
        self._connect_timeout = settings.connect_timeout or (
            math.inf if build.started_by_user else settings.timeout
        )
        self._has_been_reset = False
        self.seconds_waited = 0.0  # for messages, whether on the game or on gRPC
        self.stage = Stage.CONNECTING
        self._milestone = "connect"  # the stage that a failure would name
        try:
            self.transport = build.open(index)
        except LaunchError as error:
            stages.failed("launch", error)
            raise
        self._watch = LogWatch(self.transport.logs, settings.game_errors, notices)
        self._graphics = settings.graphics
        self._held: Results | None = None  # a message that a game error kept from the caller
        self.deadline = time.monotonic() + self._connect_timeout

    def request_reset(self) -> None:
        self._send(self.connection.reset(), Stage.PLAYING)
        self._has_been_reset = True

    def request_step(self, actions: Mapping[str, Actions]) -> None:
        self._send(self.connection.step(actions), Stage.PLAYING)

    def poll(self, seconds: float) -> Results | None:
        """Wait this long at most for a message, and return its entries.

        A message of the handshake gives None, as does no message. Any error about the player,
        other than NaN or a `GameError`, stops it.
        """
        if self._held is None:
            if self.transport.logs is not None:
                seconds = min(seconds, LONGEST_WAIT_SECONDS)
            results = self._next_results(seconds)
            if results is None:
                self._watch.check(settled=False)
                return None
            # If the check raises, the message is still to come, and a reset will count it.
            self._held, self.stage = results, Stage.PLAYING
            self._watch.check(settled=True)
        results, self._held, self.stage = self._held, None, Stage.PAUSED
        return results

    def _next_results(self, seconds: float) -> Results | None:
        try:
            seconds = max(0.0, min(seconds, self.deadline - time.monotonic()))
            message = self._receive(None if seconds == math.inf else seconds)
            if message is None:
                if time.monotonic() >= self.deadline:
                    self.time_out(self._explain_silence())
                return None
            stage, self.stage = self.stage, Stage.PAUSED
            if stage is Stage.PLAYING:
                results = self.connection.receive(message)
                if self._milestone == "first decision" and self.connection.behavior_specs:
                    self._pass_on_to("step")
                return results
            if stage is Stage.CONNECTING:
                stages.passed("launch")
                self._pass_on_to("handshake")
                self._send(self.connection.handshake(message), Stage.SHAKING_HANDS)
            else:
                self.connection.confirm(message)
                self._pass_on_to("first decision")
                if self._graphics:
                    self._watch.check_graphics()
        except NonFiniteError:
            raise
        except UnityError as error:
            if self.stage is not Stage.CLOSED:  # it is about a message, so has no log yet
                self._name_stage(error, self.transport.describe())
            self.close()
            raise
        return None

    def time_out(self, reason: str) -> NoReturn:
        """Stop the player and raise."""
        error = PlayerTimeoutError(reason)
        self._name_stage(error, self.transport.describe())
        self.close()
        raise error

    def request_close(self) -> None:
        """Ask the player to quit, if it is listening."""
        self._watch.stop(last_look=True)
        if self.stage is Stage.PAUSED or self._held is not None:
            self._held = None
            self._send(self.connection.close(), Stage.QUITTING)

    def close(self) -> None:
        self.request_close()
        # Before its first reset, Unity takes a refusal to mean "play on alone".
        will_quit = self.stage is Stage.QUITTING and self._has_been_reset
        self.stage = Stage.CLOSED
        self.transport.close(QUIT_GRACE_SECONDS if will_quit else 0.0)
        self._watch.report()

    def _receive(self, seconds: float | None) -> bytes | None:
        start = time.perf_counter()
        try:
            return self.transport.receive(seconds)
        except Exception as error:  # such as a mock scene's own
            self._name_stage(error)
            self.close()
            raise
        finally:
            self.seconds_waited += time.perf_counter() - start

    def _pass_on_to(self, milestone: str) -> None:
        stages.passed(self._milestone)
        self._milestone = milestone

    def _name_stage(self, error: Exception, details: str = "") -> None:
        self._watch.stop(last_look=False)  # the error itself names the game's exceptions
        if isinstance(error, LaunchError):
            stages.failed("launch", error)
        elif isinstance(error, (PlayerExitedError, PlayerTimeoutError, ProtocolError)):
            if self._milestone == "connect":
                stages.passed("launch")
            stages.failed(self._milestone, error, details)

    def _send(self, message: bytes, stage: Stage) -> None:
        self.stage = stage
        self.deadline = time.monotonic() + self._timeout
        self.transport.send(message)

    def _explain_silence(self) -> str:
        if self.stage is Stage.CONNECTING:
            return (
                f"The player did not connect within {self._connect_timeout:g} s. Check that its "
                "first scene has an active ML-Agents Agent, or raise connect_timeout= if it is "
                "slow to start."
            )
        if self.stage is Stage.SHAKING_HANDS:
            return (
                f"The player connected, but did not finish the handshake within "
                f"{self._timeout:g} s. Its log should say what it objected to."
            )
        if not self.connection.behavior_specs:
            return (
                f"The player connected, but no agent asked for a first decision within "
                f"{self._timeout:g} s. An agent needs a Decision Requester (or a call to "
                "RequestDecision) and the Behavior Type Default: one that is Heuristic Only or "
                f"Inference Only connects, but never asks. {_RUN_IN_BACKGROUND}"
            )
        return (
            f"The player sent nothing for {self._timeout:g} s in the middle of a run. It is frozen "
            "or paused, or none of its agents is enabled. Raise timeout= if a step can take this "
            f"long. {_RUN_IN_BACKGROUND}"
        )

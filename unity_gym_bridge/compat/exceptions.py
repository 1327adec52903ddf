"""The exception types of mlagents-envs, each of them a `UnityError` too."""

from __future__ import annotations

from unity_gym_bridge.core.errors import UnityError


class UnityException(UnityError):
    """Base of the exceptions that this package raises."""


class UnityEnvironmentException(UnityException):
    """The player could not be started, has exited, or is closed."""


class UnityCommunicationException(UnityException):
    """The player sent something that cannot be decoded."""


class UnityCommunicatorStoppedException(UnityException):
    """The player hung up, as the Editor does when it leaves Play mode."""


class UnityObservationException(UnityException):
    """The player sent an observation that cannot be used."""


class UnityActionException(UnityException):
    """An action, or the name of its behavior, is wrong. Nothing was sent."""


class UnityTimeOutException(UnityException):
    """The player did not answer within `timeout_wait`."""


class UnitySideChannelException(UnityException):
    """A side-channel message could not be written or read."""


class UnityWorkerInUseException(UnityException):
    """The port `base_port + worker_id` is taken."""

    def __init__(self, worker_id: int) -> None:
        super().__init__(worker_id)

    def __str__(self) -> str:
        return (
            f"The port of worker {self.args[0]} is in use. Close the environment that holds it, or "
            "choose another worker_id. A build that is given no base_port takes a free port."
        )


class UnityPolicyException(UnityException):
    """For scripts that raise or catch it. Nothing here does."""


class NonFiniteException(UnityObservationException, RuntimeError):
    """The player sent NaN or infinity, at which mlagents-envs raises `RuntimeError`."""


class SideChannelReadException(
    UnitySideChannelException, UnityCommunicationException, UnityEnvironmentException
):
    """A side-channel message could not be read.

    mlagents-envs raises the second base at a message for a channel that only sends, and the third
    at a broken frame, so scripts may catch either.
    """

"""Parts of mlagents-envs that programs import in passing. Using one says what to do instead."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from unity_gym_bridge.compat.exceptions import UnityEnvironmentException


class UnityEnvRegistry(Mapping[str, Any]):
    """Upstream's downloads builds."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnityEnvironmentException(
            "unity-gym-bridge downloads no builds, so it has no registry. Give the path of a build "
            'as UnityEnvironment(file_name=...), or try file_name="mock:ball".'
        )

    register = register_from_yaml = clear = _refuse

    def __getitem__(self, identifier: str) -> Any:
        self._refuse()

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()


default_registry = UnityEnvRegistry()


class RpcCommunicator:
    """Upstream's is the gRPC server inside its `UnityEnvironment`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnityEnvironmentException(
            "unity-gym-bridge has a server of its own, and no RpcCommunicator to start. Use "
            "UnityEnvironment(base_port=..., timeout_wait=...), or unity_gym_bridge.connect."
        )

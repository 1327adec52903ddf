"""Put this package in the place of `mlagents_envs`."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path

from unity_gym_bridge.compat.exceptions import UnityException

_STAND_IN = Path(__file__).with_name("stand_in")


def install(*, channels_last: bool = False) -> None:
    """Make `import mlagents_envs` give this package, here and in `multiprocessing` workers.

    Call it before importing anything that uses `mlagents_envs`, TorchRL included. Repeating the
    call does nothing. No file is changed, and an installed mlagents-envs is only hidden.

    A process started in another way, such as a Ray worker, makes the call itself. With
    `channels_last`, `mlagents_envs.__version__` is "0.30.0", but signatures stay those of 1.1.0, so
    pass the arguments after `no_graphics` by name.

    - `environment`, `base_env`, `exception`, `envs.unity_gym_env` and the channels and messages in
      `side_channel` have the classes of `unity_gym_bridge.compat`.
    - `timers` and `logging_util` have the same functions and output, and `communicator_objects` the
      protobuf messages.
    - `rpc_utils` has `behavior_spec_from_proto`, `steps_from_proto` and `process_pixels`. A record
      names no version, so uncompressed images that are declared channel first are read as ML-Agents
      3.0 to 4.0.0 write them, with a warning. For later versions, record with PNG compression.
    - The PettingZoo wrappers keep the API of PettingZoo 1.15, with one `done`.
    - The registry and the communicators import, but raise an error when used.

    Args:
        channels_last: Whether images are (height, width, channel), as before mlagents-envs 1.0.

    Raises:
        UnityException: The real `mlagents_envs` is imported already, or ours in the other order.
    """
    folder = _STAND_IN / ("last" if channels_last else "first")
    if (imported := sys.modules.get("mlagents_envs")) is not None:
        origin = Path(getattr(imported, "__file__", None) or "an unknown place")
        if origin.parent.parent != _STAND_IN:
            raise UnityException(
                f"Another mlagents_envs is already imported, from {origin}. Call compat.install() "
                "before the first import that uses it, or start your script with "
                "`python -m unity_gym_bridge.compat script.py`."
            )
        if origin.parent != folder:
            raise UnityException(
                f"compat.install(channels_last={not channels_last}) was called before, and a "
                "process has only one order of images. Give every call the same argument."
            )
    # Spawned workers start afresh, but for the parent's sys.path.
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    import_module("mlagents_envs")

"""Store demonstrations as a Minari dataset."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.spaces import warn_if_reordered
from unity_gym_bridge.experience.demos import DemoEpisode

with needs_extra("minari"):
    import h5py  # type: ignore[import-not-found,import-untyped,unused-ignore]  # noqa: F401
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.serialization import deserialize_space, serialize_space

__all__ = ["export"]


def export(episodes: Iterable[DemoEpisode], dataset_id: str, **metadata: Any) -> Any:
    """Create a local Minari dataset, without loss, and return it. None is ever overwritten.

    The masks are in `infos["action_mask"]`. Before 0.6, Minari sorts sensors by ASCII on loading,
    and a warning says if that is not Unity's order.

    Args:
        episodes: From `load_demos`, all with the same spaces.
        dataset_id: Such as "mygame/expert-v0".
        **metadata: For `minari.create_dataset_from_buffers`, such as `author`.
    """
    # Minari makes the dataset's folder before it checks anything.
    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f'A Minari dataset id looks like "mygame/expert-v0"; got {dataset_id!r}.'
        ) from error
    episodes = list(episodes)
    if not episodes:
        raise ValueError("There is no episode to export.")
    spaces = episodes[0].observation_space, episodes[0].action_space
    for episode in episodes:
        if (other := (episode.observation_space, episode.action_space)) != spaces:
            raise ValueError(
                f"A dataset has one pair of spaces, but {episodes[0].path} has {spaces} and "
                f"{episode.path} has {other}. Export them separately."
            )
    if isinstance(spaces[0], Dict):
        loaded = deserialize_space(serialize_space(spaces[0]))
        warn_if_reordered(spaces[0], loaded, "On loading, Minari")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
        return minari.create_dataset_from_buffers(
            dataset_id,
            [_buffer(number, episode) for number, episode in enumerate(episodes)],
            observation_space=spaces[0],
            action_space=spaces[1],
            jpeg_encoding=False,
            **metadata,
        )


def _buffer(number: int, episode: DemoEpisode) -> Any:
    infos = {}
    if (masks := episode.action_masks) is not None:
        # Minari has an info for each observation. Nothing is forbidden at the last.
        infos["action_mask"] = np.concatenate([masks, np.ones_like(masks[:1])])
    return EpisodeBuffer(
        id=number,
        observations=episode.observations,
        actions=episode.actions,
        rewards=episode.rewards,
        terminations=episode.terminated,
        truncations=episode.truncated,
        infos=infos,
    )

"""Turns the batches of a TorchRL collector into the agents' real transitions."""

from __future__ import annotations

from typing import Any

from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.vector import UnityVectorEnv
from unity_gym_bridge.envs.view import advise_on_padding, layers

with needs_extra("torchrl"):
    import torch
    from tensordict import TensorDictBase


def exact(env: Any) -> RealTransitions:
    """Make a `postproc` for a collector, so that its batches hold only real decisions.

    A batch then has one dimension, of varying length: each row's transitions in order, row after
    row. `("next", "done")` is also set where a row's part stops in mid-episode, so that GAE and
    n-step returns bootstrap there. Only real ends are "terminated" or "truncated".

    - A decision whose outcome comes later is in a later batch. Steps are paired by the keys
      "acting" and "answered", and `frames_per_batch` still counts padded ones.
    - `GAE(shifted=True)` needs a `shifted_budget` that covers every stop and truncation.
    - It serves one `Collector`, not the multi-process ones. Recurrent policies and transforms with
      a memory, such as `CatFrames` and `StepCounter`, still run on padded steps.

    Args:
        env: The collector's env, from `torchrl.make`, with or without transforms.
    """
    view = layers(env)[-1]
    if not isinstance(view, UnityVectorEnv):
        raise TypeError(
            "exact() takes an env from torchrl.make() with a row for each agent. With groups=, "
            'weigh the policy\'s loss by ("agents", "mask") instead.'
        )
    advise_on_padding(view, None)
    return RealTransitions(view.num_envs)


class RealTransitions:
    """Joins each decision with the step that brought its outcome, in this batch or a later one."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._latest: Any = None  # each row's latest decision, as one step of a batch

    def __call__(self, batch: TensorDictBase) -> TensorDictBase:
        self._check(batch)
        steps: Any = batch
        if self._latest is not None:
            steps = torch.cat([self._latest, steps], dim=1)
        acting = steps["acting"][..., 0]
        times = torch.arange(steps.shape[1], device=acting.device)
        decided_at = torch.where(acting, times, -1).cummax(dim=1).values
        row, time = (steps["next", "answered"][..., 0] & (decided_at >= 0)).nonzero(as_tuple=True)
        real = steps.exclude("next")[row, decided_at[row, time]]
        real["next"] = steps["next"][row, time]

        # A reset abandons a decision, which leaves a gap in the row's count.
        count = acting.cumsum(dim=1)[row, time]
        goes_on = torch.zeros_like(row, dtype=torch.bool)
        goes_on[:-1] = (row.diff() == 0) & (count.diff() == 1)
        real["next", "done"] = real["next", "done"] | ~goes_on[:, None]

        every_row = torch.arange(self._rows, device=acting.device)
        self._latest = steps[every_row, decided_at[:, -1].clamp(min=0)].unsqueeze(1)
        self._latest["next", "answered"].fill_(False)
        real.names = ["time"]
        transitions: TensorDictBase = real
        return transitions

    def _check(self, batch: TensorDictBase) -> None:
        if batch.shape[:-1] != (self._rows,) or ("collector", "mask") in batch.keys(True):
            raise ValueError(
                f"exact() needs the steps of its env's {self._rows} rows as they were collected; "
                f"got a batch of shape {tuple(batch.shape)}. Give it to a single Collector, "
                "without split_trajs, and before any other postproc."
            )
        if "acting" not in batch or ("next", "answered") not in batch.keys(True):
            raise ValueError(
                'exact() needs the keys "acting" and "answered" of torchrl.make(). Keep them in '
                "any transform that selects keys."
            )

"""A camera and action masks."""

from __future__ import annotations

from functools import cache

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

_SIDE = 3
_CELL_PIXELS = 12
_IMAGE_SHAPE = (_SIDE * _CELL_PIXELS, _SIDE * _CELL_PIXELS, 3)
_MOVES = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))  # stay, up, down, left, right


class Seeker(Agent):
    """Sees the pit in red, the goal in green and itself in blue. Moves off the board are masked."""

    behavior = "Grid"
    spec = BehaviorSpec(
        (SensorSpec("camera", _IMAGE_SHAPE, compressed=True),),
        ActionSpec(discrete_branches=(len(_MOVES),)),
    )
    max_step = 20

    def on_episode_begin(self) -> None:
        self.pit, self.goal, self.cell = self.rng.permutation(_SIDE**2)[:3].tolist()

    def observe(self) -> Array:
        board = np.zeros((_SIDE**2, 3), np.uint8)
        board[self.pit, 0] = board[self.goal, 1] = board[self.cell, 2] = 255
        return board.reshape(_SIDE, _SIDE, 3).repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)

    def mask(self) -> list[bool]:
        return [move in _exits(self.cell) for move in range(len(_MOVES))]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        self.cell = _exits(self.cell).get(discrete[0], self.cell)
        self.add_reward(-0.02)
        if self.cell in (self.goal, self.pit):
            self.add_reward(1 if self.cell == self.goal else -1)
            self.scene.add_stat("reached_goal", self.cell == self.goal)
            self.end_episode()


class Grid(Scene):
    """The goal pays 1, the pit costs 1, and each tick costs 0.02."""

    description = "8 agents each find a goal and avoid a pit by camera (PNG images, action masks)"

    def start(self) -> None:
        for _ in range(8):
            self.add(Seeker())

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        boards = obs[:, ::_CELL_PIXELS, ::_CELL_PIXELS].reshape(len(obs), _SIDE**2, 3)
        return np.array([_best_move(*cells) for cells in boards.argmax(axis=1).tolist()], np.int64)


@cache
def _exits(cell: int) -> dict[int, int]:
    """The cell to which each allowed move leads."""
    row, column = divmod(cell, _SIDE)
    return {
        move: (row + down) * _SIDE + column + right
        for move, (down, right) in enumerate(_MOVES)
        if 0 <= row + down < _SIDE and 0 <= column + right < _SIDE
    }


@cache
def _best_move(pit: int, goal: int, cell: int) -> int:
    nearest_first = [goal]
    for reached in nearest_first:
        nearest_first += [c for c in _exits(reached).values() if c not in (pit, *nearest_first)]
    safe = {target: move for move, target in _exits(cell).items() if target in nearest_first}
    return safe[min(safe, key=nearest_first.index)]

"""Two teams that take turns, with action masks."""

from __future__ import annotations

from functools import cache

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock.agent import Agent
from unity_gym_bridge.mock.scene import Scene

# Row by row, as the one whose turn it is sees it: 1 for its marks, -1 for the other's, 0 for free.
Board = tuple[int, ...]

_CELLS = 9
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


class Marker(Agent):
    """Sees its own marks as 1 and the other's as -1, and picks a cell. Taken cells are masked."""

    behavior = "TicTacToe"
    spec = BehaviorSpec((SensorSpec("board", (_CELLS,)),), ActionSpec(discrete_branches=(_CELLS,)))
    decision_period = None

    def on_episode_begin(self) -> None:
        self.cell: int | None = None
        self.asked = False

    def observe(self) -> list[int]:
        side = 1 if self.scene.turn == self.team else -1
        return [side * mark for mark in self.scene.board]

    def mask(self) -> list[bool]:
        return [mark == 0 for mark in self.scene.board]

    def act(self, continuous: tuple[float, ...], discrete: tuple[int, ...]) -> None:
        # The tick that a reset interrupts acts with zeros, which nobody chose for the new board.
        if self.asked:
            self.cell, self.asked = discrete[0], False


class TicTacToe(Scene):
    """A win pays 1, a loss costs 1, and a draw pays nothing. Picking a taken cell loses.

    Team 0 opens the first game after a reset. From then on the teams open in turn.
    """

    description = "Two teams play tic-tac-toe (turns, action masks)"

    def start(self) -> None:
        for team in range(2):
            self.add(Marker(team=team))

    def on_reset(self) -> None:
        self._new_game(opener=0)

    def update(self) -> None:
        mover = self.agents[self.turn]
        if mover.cell is not None:
            cell, mover.cell = mover.cell, None
            self._play(cell)
        mover = self.agents[self.turn]
        mover.asked = True
        mover.request_decision()

    def expert(self, obs: Array, mask: Array | None = None) -> Array:
        return np.array([_best_cell(tuple(board)) for board in obs.astype(int).tolist()], np.int64)

    def _new_game(self, opener: int) -> None:
        self.board: Board = (0,) * _CELLS
        self.opener = self.turn = opener

    def _play(self, cell: int) -> None:
        if cell not in _free(self.board):
            self._end_game(-1)
            return
        self.board, self.turn = _after(self.board, cell), 1 - self.turn
        if (result := _result(self.board)) is not None:
            self._end_game(result)

    def _end_game(self, result: int) -> None:
        """`result` is for the team whose turn it is."""
        self.add_stat("draw", result == 0)
        for agent in self.agents:
            agent.add_reward(result if agent.team == self.turn else -result)
            agent.end_episode()
        self._new_game(1 - self.opener)


def _free(board: Board) -> list[int]:
    return [cell for cell, mark in enumerate(board) if mark == 0]


def _after(board: Board, cell: int) -> Board:
    """What the other team sees after this move."""
    return tuple(-1 if index == cell else -mark for index, mark in enumerate(board))


def _result(board: Board) -> int | None:
    """-1 if the last move won, 0 for a draw, and None while the game goes on."""
    if any(board[a] == board[b] == board[c] == -1 for a, b, c in _LINES):
        return -1
    return None if 0 in board else 0


@cache
def _value(board: Board) -> int:
    """The result under perfect play."""
    result = _result(board)
    return max(-_value(_after(board, cell)) for cell in _free(board)) if result is None else result


def _best_cell(board: Board) -> int:
    # A padded row can show a full board.
    return min(_free(board), key=lambda cell: _value(_after(board, cell)), default=0)

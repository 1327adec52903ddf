"""`ugb run`: play a build, and report returns and speed."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from unity_gym_bridge.cli.options import BuildCommand
from unity_gym_bridge.cli.pictures import Video
from unity_gym_bridge.cli.scoreboard import Scoreboard
from unity_gym_bridge.cli.terminal import counted, say, show_table, stderr
from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.envs.formats import Formats
from unity_gym_bridge.envs.others import Others
from unity_gym_bridge.export.policy import load_onnx
from unity_gym_bridge.protocol.statistics import Stat
from unity_gym_bridge.runtime.control import ManyBehaviors, matching
from unity_gym_bridge.runtime.options import Settings
from unity_gym_bridge.runtime.pool import UnityPool
from unity_gym_bridge.runtime.random_policy import RandomPolicy
from unity_gym_bridge.runtime.roster import Roster
from unity_gym_bridge.runtime.seat import Until


@click.command("run", cls=BuildCommand)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    default=1000,
    metavar="N",
    help="How many times to act, for all agents that ask. Default: 1000.",
)
@click.option("--policy", metavar="FILE", help="Play this ONNX model, not random actions.")
@click.option("--behavior", metavar="NAME", help="Whom --policy plays. Default: every behavior.")
@click.option(
    "--video",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Record the cameras, as .mp4 or .gif.",
)
def run_command(
    build: str,
    options: dict[str, Any],
    steps: int,
    policy: str | None,
    behavior: str | None,
    video: Path | None,
) -> None:
    """Play random allowed actions or a model, and print returns and speed.

    Every agent of every behavior plays. Ctrl-C stops early and prints the results so far.
    """
    settings = Settings(options if video is None else {**options, "graphics": True})
    play = RandomPolicy(settings)
    if behavior is not None and policy is None:
        raise click.UsageError("--behavior says whom --policy plays, so it needs that too.")
    model = None if policy is None else load_onnx(policy)
    by_model = Others(model, Formats(flatten_actions=False, float_images=False))
    film = None if video is None else Video(video.expanduser())

    def choose(roster: Roster) -> Actions:
        if model is None or (behavior is not None and not matching(behavior, [roster.behavior])):
            return play(roster, roster.asking)
        return by_model(roster, roster.asking, roster.first)

    with stderr.status("Waiting for the player"):
        pool = UnityPool(
            build,
            settings,
            players=1,
            control=ManyBehaviors(),
            others=play,
            group_reward="separate",
        )
    with closing(pool), closing(film) if film else nullcontext():
        rosters = pool.seats[0].rosters
        boards: dict[str, Scoreboard] = defaultdict(Scoreboard)
        link = pool.seats[0].link
        played, stepping, launching, start = 0, 0.0, link.seconds_waited, time.perf_counter()

        def keep_score() -> None:
            for name, roster in rosters.items():
                boards[name].take_news(roster)
            if film is not None:
                film.add(rosters)

        def report() -> None:
            seconds = time.perf_counter() - start
            say(
                f"{build}: {counted(played, 'step')} in {seconds:.2f} s "
                f"({_rate(played, seconds)} steps/s), seed {settings.seed}"
            )
            if played:
                _show_split(played, link.seconds_waited - launching, stepping)
            _show_returns(boards, seconds)
            _show_statistics(pool.stats.pop())

        try:
            keep_score()
            with _progress_bar(steps) as counting:
                for _ in counting:
                    for roster in rosters.values():
                        if len(roster.asking):
                            roster.give(choose(roster))
                    before = time.perf_counter()
                    pool.advance(Until.DECISION)
                    stepping += time.perf_counter() - before
                    keep_score()
                    played += 1
        except KeyboardInterrupt:
            report()
            raise
        if behavior is not None and not matching(behavior, list(rosters)):
            raise ValueError(f"--behavior is {behavior!r}, but the scene has only {list(rosters)}.")
        report()


@contextmanager
def _progress_bar(steps: int) -> Iterator[Iterable[int]]:
    if not stderr.is_terminal:  # even a disabled bar prints a line end in some versions of rich
        yield range(steps)
        return
    columns = ("Playing", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=stderr, transient=True) as progress:
        yield progress.track(range(steps))


def _show_split(steps: int, waited: float, stepping: float) -> None:
    unity = min(waited / stepping, 1.0)
    say(
        f"A step takes {_number(1000 * stepping / steps)} ms: {unity:.0%} in Unity and gRPC, "
        f"{1 - unity:.0%} in the bridge."
    )
    if unity > 0.65:
        say("Unity is the slower side: more players, or more agents in the scene, would help.")
    elif unity < 0.35:
        say(
            "The bridge is the slower side: more agents in the scene help, but more players hardly."
        )


def _show_returns(boards: Mapping[str, Scoreboard], seconds: float) -> None:
    for name, board in sorted(boards.items()):
        say()
        say(name, "bold")
        say(
            f"{counted(board.agents, 'agent')}, {counted(board.transitions, 'transition')} "
            f"({_rate(board.transitions, seconds)}/s)"
        )
        if not board.episodes:
            say("No episode has ended yet. Play for longer with --steps.")
            continue
        say(f"{counted(board.episodes, 'episode')}, {board.truncated:,} truncated")
        rows = [
            (label, *map(_number, figures))
            for label, figures in board.summary().items()
            if label != "group return" or any(figures)
        ]
        show_table(["Per episode", "Mean", "Min", "Max"], rows)


def _show_statistics(statistics: Mapping[str, Stat | str]) -> None:
    rows = [
        (name, stat, "")
        if isinstance(stat, str)
        else (name, _number(stat.value), f"{stat.count:,}")
        for name, stat in sorted(statistics.items())
    ]
    if rows:
        say()
        show_table(["Game statistic", "Value", "Count"], rows)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _rate(count: int, seconds: float) -> str:
    return _number(count / seconds)

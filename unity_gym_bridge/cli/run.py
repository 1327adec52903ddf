"""`ugb run`: play a build, and report returns and speed."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from unity_gym_bridge.cli.build_command import BuildCommand
from unity_gym_bridge.cli.pictures import Video
from unity_gym_bridge.cli.terminal import counted, say, show_table, stderr
from unity_gym_bridge.core.progress import progress_bar
from unity_gym_bridge.envs.pool import PoolStep, make_pool
from unity_gym_bridge.envs.tally import EpisodeTally
from unity_gym_bridge.experience.actor import Actor
from unity_gym_bridge.export.policy import load_onnx
from unity_gym_bridge.protocol.statistics import Stat
from unity_gym_bridge.runtime.selection import matching

_MEASURES = ("return", "group return", "length")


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
@click.option("--deterministic", is_flag=True, help="Let --policy take its likeliest action.")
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
    deterministic: bool = False,
) -> None:
    """Play random allowed actions or a model, and print returns and speed.

    Every agent of every behavior plays. Ctrl-C stops early and prints the results so far.

    It shows how a step's time splits between Unity (with gRPC) and the bridge, and whether more
    players would help. Speed leaves out the launch. A return includes the episode's initial reward,
    and a length counts decisions. A model's draws follow the seed.

    A video has a row for each camera that the scene starts with, and a column for each of up to 8
    agents. It turns graphics on, and needs the "video" extra.
    """
    if behavior is not None and policy is None:
        raise click.UsageError("--behavior says whom --policy plays, so it needs that too.")
    if deterministic and policy is None:
        raise click.UsageError("--deterministic says how --policy plays, so it needs that too.")
    load = None if policy is None else partial(load_onnx, policy, deterministic=deterministic)
    if load is not None:
        load()  # a bad file fails before the game is launched
    writer = None if video is None else Video(video.expanduser())
    if writer is not None:
        options["graphics"] = True
    with stderr.status("Waiting for the player"):
        pool = make_pool(build, group_reward="separate", **options)
    with pool, closing(writer) if writer else nullcontext():
        # Only now is the seed known: it may be random, or a recording's.
        model = None if load is None else load(seed=pool.unity_seed)
        act = Actor(pool, model if model is None or behavior is None else {behavior: model})
        summaries: dict[str, _EpisodeSummary] = defaultdict(_EpisodeSummary)
        played, stepping, launching, start = 0, 0.0, pool.seconds_waited, time.perf_counter()

        def step(actions: dict[str, Any] | None) -> dict[str, PoolStep]:
            """Send the actions, if any, and count episodes until an agent asks for a decision."""
            nonlocal stepping
            while True:
                before = time.perf_counter()
                if actions is not None:
                    pool.send(actions)
                received, actions = pool.recv(), None
                stepping += time.perf_counter() - before
                for name, own in received.items():
                    summaries[name].add(own)
                if any(own.decisions for own in received.values()):
                    if writer is not None:
                        writer.add(pool.behavior_specs, received)
                    return received

        def report() -> None:
            seconds = time.perf_counter() - start
            say(
                f"{build}: {counted(played, 'step')} in {seconds:.2f} s "
                f"({_rate(played, seconds)} steps/s), seed {options.get('seed', pool.unity_seed)}"
            )
            if played:
                _show_step_time(played, pool.seconds_waited - launching, stepping)
            _show_returns(summaries, seconds)
            _show_statistics(pool.pop_stats())

        try:
            received = step(None)
            with progress_bar("Playing", steps) as show:
                while played < steps:
                    received = step(act(received))
                    show(played := played + 1)
        except KeyboardInterrupt:
            report()
            raise
        if behavior is not None and not matching(behavior, pool.behaviors):
            raise ValueError(
                f"--behavior is {behavior!r}, but the scene has only {pool.behaviors}."
            )
        report()


class _EpisodeSummary:
    """One behavior's episodes, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self.agents = self.transitions = self.episodes = self.truncated = 0
        self._tally = EpisodeTally()
        self._total = np.zeros(len(_MEASURES))
        self._lowest, self._highest = self._total + np.inf, self._total - np.inf

    def add(self, step: PoolStep) -> None:
        ended = np.array(self._tally.follow(step))
        self.agents = max(self.agents, int(step.decisions.slots.max(initial=-1)) + 1)
        self.transitions += len(step.terminals) + int(np.count_nonzero(~step.decisions.first))
        if step.terminals:
            self.episodes += len(step.terminals)
            self.truncated += int(step.terminals.truncated.sum())
            self._total += ended.sum(axis=1)
            self._lowest = np.minimum(self._lowest, ended.min(axis=1))
            self._highest = np.maximum(self._highest, ended.max(axis=1))

    def figures(self) -> dict[str, tuple[float, float, float]]:
        """The mean, minimum and maximum of each measure. At least one episode must have ended."""
        figures = zip(self._total / self.episodes, self._lowest, self._highest, strict=True)
        return dict(zip(_MEASURES, figures, strict=True))


def _show_step_time(steps: int, waited: float, stepping: float) -> None:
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


def _show_returns(summaries: Mapping[str, _EpisodeSummary], seconds: float) -> None:
    for name, summary in sorted(summaries.items()):
        say()
        say(name, "bold")
        say(
            f"{counted(summary.agents, 'agent')}, {counted(summary.transitions, 'transition')} "
            f"({_rate(summary.transitions, seconds)}/s)"
        )
        if not summary.episodes:
            say("No episode has ended yet. Play for longer with --steps.")
            continue
        say(f"{counted(summary.episodes, 'episode')}, {summary.truncated:,} truncated")
        rows = [
            (label, *map(_number, figures))
            for label, figures in summary.figures().items()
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

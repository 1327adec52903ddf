"""`ugb inspect`: what a build holds, and how to open it."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any

import click

from unity_gym_bridge.cli.options import BuildCommand
from unity_gym_bridge.cli.terminal import counted, say, show_table, stderr
from unity_gym_bridge.core.scene_spec import SceneSpec
from unity_gym_bridge.core.specs import SensorSpec
from unity_gym_bridge.runtime.inspection import inspect


@click.command("inspect", cls=BuildCommand)
@click.option("--json", "as_json", is_flag=True, help="Print only the spec, as a file for spec=.")
@click.option("--steps", type=click.IntRange(min=1), metavar="N", help="Stop after N steps.")
@click.option("--seconds", type=float, help="Stop after this long.")
def inspect_command(
    build: str, options: dict[str, Any], as_json: bool, steps: int | None, seconds: float | None
) -> None:
    """Show a build's behaviors, and the line of code that opens it.

    Unity declares nothing in advance, so this plays random actions, by default for 500 steps or 10
    seconds. Play for longer if agents appear late.
    """
    limits: dict[str, Any] = {}
    if steps is not None or seconds is not None:
        limits = {"steps": steps or sys.maxsize, "seconds": seconds}
    with stderr.status("Playing the scene"):
        spec = inspect(build, **limits, **options)
    if as_json:
        click.echo(spec.to_json())
        return
    package = f", ML-Agents package {spec.package_version}" if spec.package_version else ""
    say(f"{build}: protocol {spec.communication_version}{package}")
    for name in spec.behaviors:
        say()
        _show_behavior(spec, name)
    say()
    say("To open it, after `import unity_gym_bridge as ugb`:")
    for name in spec.behaviors:
        say(f"  {suggest_code(build, options, spec, name)}", "cyan")
    if len(spec.behaviors) > 1:
        say("Each line controls one behavior. Pass a policy for the rest as others=.")


def suggest_code(build: str, options: Mapping[str, Any], spec: SceneSpec, behavior: str) -> str:
    """A line of Python that opens the scene as it was inspected, to control this behavior."""
    agents = spec.agents[behavior]
    view: dict[str, Any] = {}
    if len(spec.behaviors) > 1:
        view["behavior"] = behavior
    if behavior in spec.uneven and agents > 1:
        view["agents"] = agents  # the first message may not show them all
    arguments = [repr(build)]
    for name, value in {**view, **options}.items():
        arguments.append(f"{name}=float('inf')" if value == math.inf else f"{name}={value!r}")
    call = "env = ugb.make" if agents == 1 else "envs = ugb.make_vec"
    return f"{call}({', '.join(arguments)})"


def _show_behavior(spec: SceneSpec, name: str) -> None:
    behavior = spec.behaviors[name]
    say(name, "bold")
    timing = ", which do not always decide together" if name in spec.uneven else ""
    say(f"{counted(spec.agents[name], 'agent')}{timing}")
    say(f"Actions: {behavior.actions}")
    rows = [(s.name or "(unnamed)", str(s.shape), _kind(s)) for s in behavior.sensors]
    show_table(["Sensor", "Shape", "Kind"], rows)


def _kind(sensor: SensorSpec) -> str:
    if sensor.compressed:
        kind = "PNG image"
    elif sensor.variable_length:
        kind = "buffer"
    else:
        kind = {1: "vector", 3: "float image"}.get(len(sensor.shape), "table")
    return f"{kind}, goal signal" if sensor.goal else kind

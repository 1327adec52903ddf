"""The options that every entry point takes, checked before anything is launched."""

from __future__ import annotations

import difflib
import math
import os
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from unity_gym_bridge.core.arguments import check_choice, check_count, check_flag, check_seconds
from unity_gym_bridge.core.errors import warn
from unity_gym_bridge.core.limits import Limits
from unity_gym_bridge.core.scene_spec import SceneSpec
from unity_gym_bridge.protocol.engine import check_engine, with_defaults
from unity_gym_bridge.protocol.parameters import Sampler, check_parameters
from unity_gym_bridge.protocol.side_channels import check_side_channels

SEED_RANGE = 2**31

Parameters = Mapping[str, float | Sampler]


class PlayerOptions(TypedDict, total=False):
    """Keyword arguments about the player. docs/options.md explains each."""

    seed: int | None
    reseed: Literal["relaunch", "ignore"]
    port: int | None
    host: str | None
    timeout: float | None
    connect_timeout: float | None
    args: Sequence[str | os.PathLike[str]]
    launcher: Sequence[str | os.PathLike[str]]
    log_dir: str | os.PathLike[str] | None
    port_flags: Sequence[str]
    graphics: bool
    time_scale: float | None
    engine: Mapping[str, float | None] | None
    num_areas: int
    parameters: Parameters | None
    side_channels: Sequence[Any] | Callable[[], Sequence[Any]] | None
    max_restarts: int
    game_errors: Literal["warn", "raise", "ignore"]
    limits: Limits | None
    nonfinite: Literal["raise", "replace"]
    spec: SceneSpec | str | os.PathLike[str] | None
    image_order: Literal["hwc", "chw"] | None
    images: Literal["uint8", "float"]
    record: str | os.PathLike[str] | None
    on_mismatch: Literal["raise", "warn", "ignore"]


class Settings:
    """`PlayerOptions`, checked and with the defaults filled in."""

    def __init__(self, options: Mapping[str, Any], also_known: Iterable[str] = ()) -> None:
        _refuse_unknown(
            options, list({**PlayerOptions.__annotations__, **dict.fromkeys(also_known)})
        )

        def given(name: str, default: Any = None) -> Any:
            value = options.get(name)
            return default if value is None else value

        self.seed = check_count("seed", given("seed", secrets.randbelow(SEED_RANGE)), 0)
        self.seed_was_given = given("seed") is not None
        self.record = _check_path("record", given("record"))
        self.on_mismatch = check_choice(
            "on_mismatch", given("on_mismatch", "raise"), "raise", "warn", "ignore"
        )
        self.max_restarts = check_count("max_restarts", given("max_restarts", 0), 0)
        self.game_errors: Literal["warn", "raise", "ignore"] = check_choice(
            "game_errors", given("game_errors", "warn"), "warn", "raise", "ignore"
        )
        self.limits = given("limits", Limits())
        if not isinstance(self.limits, Limits):
            raise TypeError(f"limits must be a ugb.Limits(...); got {self.limits!r}.")
        self.reseed = check_choice("reseed", given("reseed", "relaunch"), "relaunch", "ignore")
        self.port = _check_port(given("port"))
        self.host: str | None = None if given("host") is None else str(given("host")).strip()
        self.timeout = check_seconds("timeout", options.get("timeout", 60.0))
        self.connect_timeout = (
            None
            if given("connect_timeout") is None
            else check_seconds("connect_timeout", given("connect_timeout"))
        )
        self.args = _check_words("args", given("args", ()))
        self.launcher = _check_words("launcher", given("launcher", ()))
        self.log_dir = _check_path("log_dir", given("log_dir"))
        self.port_flags = _check_words(
            "port_flags", given("port_flags", ("--mlagents-port", "--port"))
        )
        self.graphics = check_flag("graphics", given("graphics", False))
        self.chosen_engine = _chosen_engine(options)
        self.engine = with_defaults(self.chosen_engine, graphics=self.graphics)
        self.num_areas = check_count("num_areas", given("num_areas", 1))
        self.parameters = check_parameters(given("parameters", {}))
        self._side_channels = given("side_channels", ())
        self.nonfinite: Literal["raise", "replace"] = check_choice(
            "nonfinite", given("nonfinite", "raise"), "raise", "replace"
        )
        self.spec = load_spec(given("spec"), self.limits)
        self.image_order: Literal["hwc", "chw"] | None = None
        if given("image_order") is not None:
            order = check_choice("image_order", given("image_order"), "hwc", "chw")
            self.image_order = "hwc" if order == "hwc" else "chw"
        self.float_images = (
            check_choice("images", given("images", "uint8"), "uint8", "float") == "float"
        )

    def side_channels(self, players: int) -> list[list[Any]]:
        """The user's channels for each player."""
        source = self._side_channels
        channels = [source() if callable(source) else source for _ in range(players)]
        for own in channels:
            if not isinstance(own, (list, tuple)):
                raise TypeError(
                    f"side_channels must be a list, or a function that returns one; got {own!r}."
                )
            check_side_channels(own)
        identities = [id(channel) for own in channels for channel in own]
        if len(set(identities)) < len(identities):
            raise ValueError(
                "Players cannot share a side channel object. Pass a function that makes new "
                "ones, such as side_channels=lambda: [MyChannel()]."
            )
        return [list(own) for own in channels]


def load_spec(spec: Any, limits: Limits | None = None) -> SceneSpec | None:
    if spec is None or isinstance(spec, SceneSpec):
        return spec
    if not isinstance(spec, (str, os.PathLike)):
        raise TypeError(f"spec must be a SceneSpec or the path of its file; got {spec!r:.80}.")
    return SceneSpec.load(spec, limits=limits)


def _refuse_unknown(options: Mapping[str, Any], known: list[str]) -> None:
    for name in options.keys() - known:
        hint = _UPSTREAM_HINTS.get(name)
        if hint is None and (close := difflib.get_close_matches(name, known, n=1)):
            hint = f"Did you mean {close[0]}?"
        raise TypeError(f"Unknown option {name!r}. {hint or f'The options are {known}.'}")


_UPSTREAM_HINTS = {
    "no_graphics": "Graphics are off unless you pass graphics=True.",
    "worker_id": "Each player gets a free port, so there are no worker ids.",
    "base_port": "Each player gets a free port, unless you pass port=.",
    "additional_args": "Pass args=.",
    "log_folder": "Pass log_dir=.",
}


def _check_path(name: str, path: Any) -> Path | None:
    if path is not None and not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path; got {path!r}.")
    return None if path is None else Path(path).expanduser()


def _check_port(port: Any) -> int | None:
    if port is None:
        return None
    if check_count("port", port) > 65535:
        raise ValueError(f"port must be at most 65535; got {port}.")
    return int(port)


def _check_words(name: str, words: Any) -> tuple[str, ...]:
    if not isinstance(words, (list, tuple)):
        raise TypeError(
            f'{name} must be a list with one word an item, such as ["--flag", "value"]; got '
            f"{words!r}."
        )
    return tuple(map(str, words))


def _chosen_engine(options: Mapping[str, Any]) -> dict[str, float | None]:
    """`engine` and `time_scale` in one dict, where None leaves a setting to the game."""
    engine = options.get("engine") or {}
    checked = check_engine(engine)
    chosen = {key: checked.get(key) for key in engine}
    if options.get("time_scale") is not None:
        scale = check_engine({"time_scale": options["time_scale"]})["time_scale"]
        if not math.isclose(checked.get("time_scale", scale), scale):
            raise ValueError(
                f"time_scale is {options['time_scale']}, but engine sets it to "
                f"{checked['time_scale']}. Give it once."
            )
        chosen["time_scale"] = scale
    elif "time_scale" in options:
        chosen.setdefault("time_scale", None)
    if "width" in chosen or "height" in chosen:
        chosen.update(width=checked.get("width"), height=checked.get("height"))
    if (chosen.get("time_scale") or 1) < 1:
        warn(
            f"time_scale is {chosen['time_scale']:g}, but ML-Agents raises anything below 1 to 1. "
            "For slow motion, set Time.timeScale in the game and pass time_scale=None."
        )
    return chosen

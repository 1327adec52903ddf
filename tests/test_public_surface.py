"""Released names and signatures must keep working, so a change to them has to be deliberate.

After adding to the surface, run `python -m tests.test_public_surface` with every extra installed.
"""

import contextlib
import dataclasses
import importlib
import inspect
import re
import types
from pathlib import Path

import pytest

from tests.support.extras import skipping_missing_extras
from unity_gym_bridge.cli import main
from unity_gym_bridge.envs.view import ViewOptions

LISTING = Path(__file__).with_name("public_surface.txt")
ADAPTERS = ["gym", "minari", "ray", "rllib", "sb3", "tianshou", "torchrl"]
# Classes that users are handed, and need not import.
RETURNED = {
    "unity_gym_bridge.envs.aec": ["UnityAECEnv"],
    "unity_gym_bridge.envs.parallel": ["UnityParallelEnv"],
    "unity_gym_bridge.export.policy": ["OnnxPolicy"],
    "unity_gym_bridge.mock.launch": ["Launch", "ReceivedAction"],
}
MODULES = [
    *(f"unity_gym_bridge{part}" for part in ("", ".mock", ".side_channels", ".wrappers")),
    *(f"unity_gym_bridge{part}" for part in (".compat", ".compat.v0_15")),
    *(f"unity_gym_bridge.integrations.{name}" for name in ADAPTERS),
    "options and flags",
    *RETURNED,
]


def written(function):
    """Without the spelled-out `**options`, which are listed once."""
    bare = types.FunctionType(
        function.__code__, {}, argdefs=function.__defaults__, closure=function.__closure__
    )
    bare.__kwdefaults__ = function.__kwdefaults__
    return bare if "__signature__" in vars(function) else function


def signature(function):
    """Without annotations, whose text depends on the versions installed."""
    parameters = [
        p.replace(annotation=p.empty, default=p.default if _is_plain(p.default) else ...)
        for p in inspect.signature(written(function)).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _is_plain(default):
    return default is inspect.Parameter.empty or type(default) in (
        type(None),
        bool,
        int,
        float,
        str,
    )


def members(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("unity_gym_bridge")]
    found = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    if ours and inspect.isfunction(found.get("__init__")) and not fields:
        # What the constructors set, which no class attribute shows.
        setters = [vars(base).get(name) for base in ours for name in ("__init__", "_set_spaces")]
        with contextlib.suppress(OSError):
            source = "".join(map(inspect.getsource, filter(inspect.isfunction, setters)))
            fields = re.findall(r"self\.([a-z]\w*)(?:: [^=\n]+)? = ", source)
    for name in sorted({*found, *fields}):
        value = getattr(kind, name, None)
        if name == "__init__" or not name.startswith("_"):
            yield name + (signature(value) if inspect.isfunction(value) else "")


def surface(module):
    if module == "options and flags":
        yield from (f"{module}: {name}=" for name in ViewOptions.__annotations__)
        for name, command in main.commands.items():
            yield from (f"{module}: ugb {name} {o}" for p in command.params for o in p.opts)
        return
    if ".envs." in module:
        pytest.importorskip("pettingzoo", "1.24")
    loaded = importlib.import_module(module)
    for name in RETURNED.get(module) or loaded.__all__:
        value = getattr(loaded, name)
        yield f"{module}: {name}" + (signature(value) if inspect.isfunction(value) else "")
        if inspect.isclass(value):
            yield from (f"{module}: {name}.{member}" for member in members(value))


@pytest.mark.parametrize("module", MODULES)
def test_it_is_as_listed(module):
    listed = [line for line in LISTING.read_text().splitlines() if line.startswith(f"{module}: ")]
    with skipping_missing_extras():
        assert sorted(surface(module)) == listed


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for name in MODULES for line in sorted(surface(name))))

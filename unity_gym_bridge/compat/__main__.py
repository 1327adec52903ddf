"""`python -m unity_gym_bridge.compat script.py` runs a script for mlagents-envs, unedited."""

import argparse
import runpy
import sys
from pathlib import Path

from unity_gym_bridge.compat import install


def main() -> None:
    # Not click, which would take the script's Ctrl-C and its own click errors for ours.
    parser = argparse.ArgumentParser(
        prog="python -m unity_gym_bridge.compat",
        usage="%(prog)s [--channels-last] script.py [args ...]",
        description="Run a script with unity-gym-bridge in the place of mlagents_envs.",
    )
    parser.add_argument(
        "--channels-last",
        action="store_true",
        help="give images as (height, width, channel), as before mlagents-envs 1.0",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script and its arguments")
    given = parser.parse_args()
    if not given.command:
        parser.error("Name the script to run.")
    script = Path(given.command[0])
    if not script.is_file():
        parser.error(f"There is no script {str(script)!r}. Check the path.")

    sys.argv = given.command
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = str(script.resolve().parent)  # as under `python script.py`
    install(channels_last=given.channels_last)
    runpy.run_path(str(script.absolute()), run_name="__main__")


if __name__ == "__main__":
    main()

"""Step mlagents-envs through its raw API: baseline.py BUILD [ARGUMENT ...].

Each line of input is a number of seconds to run for, and is answered with a timing in JSON.
mlagents-envs listens on every interface, so start this through bench.py, which confines it.
"""

import json
import sys
from functools import cache
from tempfile import TemporaryDirectory

from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from timing import ENGINE, time_steps


def main(log_folder):
    build, *args = sys.argv[1:]
    engine = EngineConfigurationChannel()
    engine.set_configuration_parameters(**ENGINE)
    env = UnityEnvironment(
        build, no_graphics=True, additional_args=args, side_channels=[engine], log_folder=log_folder
    )
    try:
        env.reset()
        ((name, spec),) = env.behavior_specs.items()
        actions = cache(spec.action_spec.random_action)

        def step():
            # As in `make_vec`, an exchange in which nobody decides is not a step of its own.
            while not (deciding := len(env.get_steps(name)[0])):
                env.step()
            env.set_actions(name, actions(deciding))
            env.step()

        for line in sys.stdin:
            print(json.dumps(time_steps(step, float(line))), flush=True)
    finally:
        env.close()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:  # or the player's log lands among the tables
        main(folder)

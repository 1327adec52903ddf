"""Plays each view as a user would, and tells a `Tape` what it delivered."""

import numpy as np
from gymnasium.vector import AutoresetMode


def play_single(env, tape, steps, resets=()):
    obs, info = env.reset()
    tape.decided(0, obs, 0, info["initial_reward"])
    for step in range(steps):
        obs, reward, terminated, truncated, info = env.step([tape.choose(0)])
        assert not (terminated and truncated)
        if terminated or truncated:
            tape.ended(0, obs, reward, truncated)
        else:
            tape.decided(0, obs, reward, info["initial_reward"])
        if terminated or truncated or step in resets:
            tape.unity_was_reset()
            obs, info = env.reset()
            tape.decided(0, obs, 0, info["initial_reward"])
        tape.check_counts(env.counts)


def play_vector(envs, tape, steps, resets=()):
    rows = range(envs.num_envs)
    mode = envs.metadata["autoreset_mode"]

    def note_decisions(obs, rewards, info, among=rows):
        for row in among:
            if info["acting"][row]:
                tape.decided(row, obs[row], rewards[row], info["initial_reward"][row])
            else:
                tape.padded(row, obs[row], rewards[row])

    nothing = np.zeros(envs.num_envs)
    obs, info = envs.reset()
    note_decisions(obs, nothing, info)
    for step in range(steps):
        actions = [[tape.choose(row) if info["acting"][row] else tape.filler()] for row in rows]
        obs, rewards, terminated, truncated, info = envs.step(actions)
        assert not (terminated & truncated).any()
        ended = terminated | truncated
        for row in np.flatnonzero(ended):
            last = info["final_obs"][row] if mode is AutoresetMode.SAME_STEP else obs[row]
            tape.ended(row, last, rewards[row], truncated[row])
        note_decisions(obs, np.where(ended, 0, rewards), info)
        if step in resets:
            tape.unity_was_reset()
            obs, info = envs.reset(options={"parameters": {}})
            note_decisions(obs, nothing, info)
        elif mode is AutoresetMode.DISABLED and ended.any():
            obs, info = envs.reset(options={"reset_mask": ended})
            note_decisions(obs, nothing, info, np.flatnonzero(ended))
        elif mode is AutoresetMode.NEXT_STEP and ended.any():
            continue  # the first decisions are counted, but not shown until the next step
        tape.check_counts(envs.counts)

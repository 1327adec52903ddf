"""A scene whose observations say when they were made."""

from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import Agent, Scene

NAME = "Counter?team=0"
CLOCK = SensorSpec("clock", (3,))


class Counter(Agent):
    """Observes [episodes begun, ticks acted, sum of its actions]. Each tick pays 1."""

    spec = BehaviorSpec([CLOCK], ActionSpec(1))
    episodes = 0

    def on_episode_begin(self):
        self.episodes += 1
        self.acted = self.total = 0

    def observe(self):
        return [self.episodes, self.acted, self.total]

    def act(self, continuous, discrete):
        self.acted += 1
        self.total += sum(continuous) + sum(discrete)
        self.add_reward(1)


class Cast(Scene):
    """Adds the agents in `cast`, and calls `script[tick](scene)` at the end of those ticks."""

    cast = ()
    script: dict

    def start(self):
        for agent in self.cast:
            self.add(agent)

    def update(self):
        getattr(self, "script", {}).get(self.ticks, id)(self)


def cast(*agents, **settings):
    return Cast(cast=agents or [Counter()], **settings)

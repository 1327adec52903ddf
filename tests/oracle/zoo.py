"""A scene with every kind of sensor and action that its protocol allows."""

import numpy as np

from unity_gym_bridge import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import Agent, Scene

OLD_SENSORS = (
    SensorSpec("color", (4, 5, 3), compressed=True),
    SensorSpec("gray", (5, 4, 1), compressed=True),
    SensorSpec("grid", (3, 4, 2)),
    SensorSpec("vector", (3,)),
)
NEW_SENSORS = (
    SensorSpec("buffer", (3, 2), variable_length=True),
    SensorSpec("deep", (2, 3, 7), compressed=True),
    SensorSpec("goal", (2,), goal=True),
    SensorSpec("pair", (3, 2, 2), compressed=True),
)


class Animal(Agent):
    """Sees noise. Its reward shows every value of its action, and the parameter "bonus"."""

    def observe(self):
        return [self.noise(sensor) for sensor in self.spec.sensors]

    def noise(self, sensor):
        if sensor.compressed:
            return self.rng.integers(0, 256, sensor.shape)
        values = self.rng.normal(size=sensor.shape)
        return values[: self.step_count % 4] if sensor.variable_length else values

    def mask(self):
        branches = self.spec.actions.discrete_branches
        return np.concatenate([np.arange(size) != self.rng.integers(size + 1) for size in branches])

    def act(self, continuous, discrete):
        values = continuous + discrete
        self.add_reward(
            np.dot(values, np.arange(len(values)) + 1) + self.scene.parameter("bonus", 0)
        )
        if self.rng.random() < 0.1:
            aggregation = self.rng.choice(["average", "most_recent", "sum", "histogram"])
            self.scene.add_stat(f"age/{aggregation}", self.step_count, aggregation)
            self.end_episode()


class Zoo(Scene):
    shuffle = True

    def start(self):
        modern = self.protocol == "1.5.0"
        self.sensors = OLD_SENSORS + NEW_SENSORS * modern
        for team in 0, 0, 1:
            self.spawn("Discrete", ActionSpec(0, (3, 2)), team=team, group=team + 1, max_step=9)
            self.spawn("Continuous", ActionSpec(2), decision_period=2 + team, max_step=7)
            if modern:
                self.spawn("Hybrid", ActionSpec(2, (4,)), decision_period=3, decision_offset=team)

    def spawn(self, behavior, actions, **settings):
        self.add(Animal(behavior=behavior, spec=BehaviorSpec(self.sensors, actions), **settings))

    def update(self):
        self.add_group_reward(1 + self.ticks % 2, 0.25)
        if self.ticks == 10:
            self.spawn("Late", ActionSpec(1))
        if self.ticks % 6 == 0:
            first = self.agents[0]
            first.disable() if first.enabled else first.enable()

"""Scenes of tests/unity/player, written again with the mock's API to compare the two."""

from collections import Counter, deque
from uuid import UUID

import numpy as np

from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import Agent, Scene

ECHO = UUID("12345678-1234-5678-9abc-def012345678")
VECTOR = SensorSpec("VectorSensor_size4", (4,))
STACK = SensorSpec("StackingSensor_size2_VectorSensor_size4", (8,))
BUFFER = SensorSpec("BufferSensor", (3, 2), variable_length=True)
GOAL = SensorSpec("Goal", (2,), goal=True)
RAMP = SensorSpec("Ramp", (84, 84, 3))


def dotnet_random(seed):
    """The draws of System.Random: Knuth's subtractive generator."""
    modulus = 2**31 - 1
    table = [0] * 56
    previous = table[55] = 161803398 - seed
    current = 1
    for i in range(1, 55):
        table[21 * i % 55] = current
        previous, current = current, (previous - current) % modulus
    for _ in range(4):
        for i in range(1, 56):
            table[i] = (table[i] - table[1 + (i + 30) % 55]) % modulus
    i, j = 0, 21
    while True:
        i, j = i % 55 + 1, j % 55 + 1
        table[i] = (table[i] - table[j]) % modulus
        yield table[i] / modulus


class Walker(Agent):
    index = 0
    episodes = acted_on = 0
    earlier = (0, 0, 0, 0)

    def on_episode_begin(self):
        self.episodes += 1
        self.x = self.scene.parameter("start", next(self.scene.draws) - 0.5)

    def observe(self):
        now = (self.x, self.step_count, self.episodes, self.index)
        values = {
            VECTOR: now,
            STACK: self.earlier + now,
            GOAL: np.eye(2)[self.episodes % 2],
            BUFFER: [(i + 1, self.x) for i in range(self.step_count % 4)],
            RAMP: np.arange(3 * 84 * 84).reshape(3, 84, 84).transpose(1, 2, 0) / 32768,
        }
        # Unity clears a stack after a terminal entry, and so not at a reset.
        self.earlier = Walker.earlier if self.acted_on == self.scene.ticks else now
        return {sensor.name: values[sensor] for sensor in self.spec.sensors}

    def mask(self):
        choices = sum(self.spec.actions.discrete_branches)
        return np.arange(choices) != 1 if self.x > 0 else None

    def act(self, continuous, discrete):
        self.acted_on = self.scene.ticks
        self.x += 0.25 * continuous[0] if continuous else 0
        self.x += 0.0625 * (discrete[0] - 1) if discrete else 0
        self.add_reward(-0.01)
        if abs(self.x) < 1:
            return
        self.add_reward(np.sign(self.x))
        self.scene.add_stat("final_position", self.x)
        if self.group:
            self.scene.add_group_reward(self.group, np.sign(self.x))
            self.scene.leaving.append(self)
        else:
            self.end_episode()


class Walkers(Scene):
    package = "4.0.0"
    name = "single"

    def start(self):
        self.draws = dotnet_random(7)
        self.leaving, self.away, self.echoes = [], deque(), []
        if self.name == "single":
            self.spawn("Single", [VECTOR], ActionSpec(2), max_step=30)
        elif self.name == "period5":
            self.spawn("Period5", [STACK], ActionSpec(0, (3, 2)), decision_period=5, max_step=60)
        elif self.name == "crowd":
            for i in range(6):
                settings = {"index": i, "decision_period": 5, "max_step": 23 + i}
                self.spawn("Crowd", [BUFFER, GOAL, VECTOR], ActionSpec(1, (3,)), **settings)
        elif self.name == "teams":
            for i, team in enumerate([0, 0, 1, 1]):
                settings = {"team": team, "group": team + 1, "decision_period": team + 2}
                self.spawn("Team", [VECTOR], ActionSpec(0, (3,)), index=i, **settings)
        else:
            self.spawn("Big", [RAMP, VECTOR], ActionSpec(1), max_step=4)

    def spawn(self, behavior, sensors, actions, **settings):
        self.add(Walker(behavior=behavior, spec=BehaviorSpec(sensors, actions), **settings))

    def on_message(self, channel, payload):
        if channel == ECHO:
            self.echoes.append(payload)

    def update(self):
        while self.echoes:
            self.send_message(ECHO, self.echoes.pop(0))
        while self.leaving:
            self.away.append((self.ticks + 7, self.leaving[0]))
            self.leaving.pop(0).disable()
        while self.away and self.away[0][0] <= self.ticks:
            self.away.popleft()[1].enable()
        if self.name == "teams" and self.ticks == 40:
            self.spawn("Late", [VECTOR], ActionSpec(1), index=9, decision_period=4, max_step=40)


class Body(Agent):
    spec = BehaviorSpec([VECTOR], ActionSpec(1))
    index = 0

    def on_episode_begin(self):
        self.scene.begun[self.index] += 1
        self.decisions = self.age = self.last = 0
        self.asked = False

    def observe(self):
        self.asked = True
        return [self.index, self.scene.begun[self.index], self.decisions, self.last]

    def act(self, continuous, discrete):
        if self.asked:
            self.asked, self.last = False, continuous[0]
            self.decisions += 1
            self.add_reward((self.index + 1) / 8)


class Bodies(Scene):
    package = "4.0.0"
    count = 3
    period = None

    def start(self):
        self.begun, self.draws = Counter(), dotnet_random(1)
        self.spawn()

    def spawn(self):
        for index in range(self.count):
            self.add(self.body(index))

    def body(self, index, **settings):
        name = type(self).__name__
        return Body(behavior=name, index=index, decision_period=self.period, **settings)


class OnDemand(Bodies):
    def start(self):
        super().start()
        self.wait = [1, 2, 4]

    def update(self):
        for i, body in enumerate(self.agents):
            body.add_reward(0.125)
            if body.decisions == 4 + i:
                body.add_reward(1)
                (body.interrupt_episode if i == 2 else body.end_episode)()
            self.wait[i] -= 1
            if self.wait[i] <= 0:
                body.request_decision()
                self.wait[i] = 1 + int(next(self.draws) * (2 + 3 * i))


class Turns(Bodies):
    count = 2

    def body(self, index):
        return super().body(index, team=index)

    def update(self):
        moves = sum(body.decisions for body in self.agents)
        if moves == 3 + self.begun[0] % 4:
            for index, reward in (1 - moves % 2, 1), (moves % 2, -1):
                self.agents[index].add_reward(reward)
                self.agents[index].end_episode()
            moves = 0
        self.agents[moves % 2].request_decision()


class Reload(Bodies):
    period = 2
    loads = loading = 0

    def update(self):
        if self.agents:
            self.agents[0].age += 1
            if self.agents[0].age == 9:
                for body in reversed(self.agents):
                    body.add_reward(1)
                    body.destroy()
                self.loading = 3 * (self.loads % 2)
                self.loads += 1
        if not self.agents:
            if self.loading == 0:
                self.spawn()
            self.loading -= 1


class Elimination(Bodies):
    count = 4
    period = 5
    round = 1

    def body(self, index):
        return super().body(index, group=1)

    def update(self):
        if self.ticks % 11:
            return
        alive = [body for body in self.agents if body.enabled]
        if len(alive) > self.round % 3:
            loser = alive.pop(int(next(self.draws) * len(alive)))
            loser.add_reward(-1)
            loser.disable()
            if alive:
                return
        self.add_group_reward(1, 2)
        for body in alive:
            body.add_reward(1)
        self.end_group_episode(1)
        for body in self.agents:
            body.enable()
        self.round += 1

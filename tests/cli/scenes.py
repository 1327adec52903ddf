"""Scenes whose figures can be worked out by hand."""

from unity_gym_bridge import ActionSpec, BehaviorSpec, SensorSpec, mock

HOSTILE = "[bold]:smile:[/oops]\x1b[2J\x1b]0;title\x07\x9b31m\u202e"


class Worker(mock.Agent):
    """Gets 10 as an episode begins, then 1 for each of three decisions, or -100 if it cheats."""

    spec = BehaviorSpec([SensorSpec("clock", (1,))], ActionSpec(discrete_branches=(3,)))
    repeat_actions = False

    def on_episode_begin(self):
        self.decisions = 0
        self.add_reward(10)

    def observe(self):
        return [self.decisions]

    def mask(self):
        return [False, True, True]

    def act(self, continuous, discrete):
        self.decisions += 1
        self.add_reward(1 if discrete[0] else -100)
        if self.decisions == 3:
            self.end_episode()


class Shifts(mock.Scene):
    """Two teams at different paces. The first grows, and a third behavior appears late."""

    def start(self):
        self.add(Worker(team=0))
        self.add(Worker(team=1, decision_period=2))
        self.add(Worker(team=1, decision_period=3))

    def update(self):
        if self.ticks == 5:
            self.add(Worker(team=0))
            self.add(Worker(team=0, decision_period=2))
        if self.ticks == 9:
            self.add(Worker(behavior="Late"))


class Hostile(mock.Scene):
    """Every name holds markup and escape codes."""

    def start(self):
        spec = BehaviorSpec([SensorSpec(HOSTILE, (1,))], Worker.spec.actions)
        self.add(Worker(behavior=HOSTILE, spec=spec))
        self.add(Worker())

    def update(self):
        self.add_stat(HOSTILE, 1)


class Crashing(Shifts):
    def update(self):
        if self.ticks == 3:
            raise RuntimeError(HOSTILE)


class Blind(mock.Agent):
    spec = BehaviorSpec([SensorSpec("eye", (4, 4, 3), compressed=True)], ActionSpec(1))

    def observe(self):
        return [[[0] * 3] * 4] * 4


class Dark(mock.Scene):
    def start(self):
        self.add(Blind())

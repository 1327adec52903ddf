"""Every state that a player can be in, and every transition.

Theory of operation
-------------------

Unity makes the calls and blocks until each is answered, so at any moment it is either the player's
turn or ours. `State` says whose, and what is due next:

    state        turn    what is due
    STOPPED      -       nothing: no process runs
    CONNECTING   player  its greeting
    GREETED      ours    our versions and the seed
    CONFIRMING   player  its second, empty message
    CONNECTED    ours    a reset, which is the only answer that starts the game
    RUNNING      player  its agents' next observations
    OVERTAKEN    player  the same, but a reset has been asked for since, so they will be dropped
    HANDLING     ours    we are reading the message, or writing its answer
    WAITING      ours    the message is read and counted, and the caller has yet to act
    QUITTING     player  its exit

Only WAITING is a place of rest. An error can leave a player in HANDLING, from where a reset goes
on. An interrupt can strike between any two instructions, so after one a player in any other state
than WAITING may have lost a message, and is relaunched. That is why a transition is made *before*
the work that it stands for: a half-done job never looks like WAITING.

A timeout counts only in the states where it is the player's turn.

A second, independent machine says what has become of the episodes that the player began with, which
decides what `reset()` has to do. Unity takes a seed only at launch, and begins the next episode by
itself, so the cheapest correct reset is often to do nothing:

    Use             reset() without a seed              reset() with the player's own seed
    FRESH           shows the running episodes          the same
    FRESH_SHOWN     resets Unity                        shows them again
    PLAYED          shows them if all have just begun   relaunches
    PLAYED_SHOWN    resets Unity                        relaunches
"""

from __future__ import annotations

from enum import IntEnum, auto


class State(IntEnum):
    STOPPED = auto()
    CONNECTING = auto()
    GREETED = auto()
    CONFIRMING = auto()
    CONNECTED = auto()
    RUNNING = auto()
    OVERTAKEN = auto()
    HANDLING = auto()
    WAITING = auto()
    QUITTING = auto()


class Use(IntEnum):
    FRESH = auto()
    FRESH_SHOWN = auto()
    PLAYED = auto()
    PLAYED_SHOWN = auto()


class Event(IntEnum):
    LAUNCH = auto()
    MESSAGE = auto()  # one has arrived
    ANSWER = auto()  # with the handshake, or with actions
    RESET = auto()
    HOLD = auto()  # leave the message unanswered, for the caller
    RESUME = auto()
    QUIT = auto()
    SHOW = auto()  # a reset() has returned the running episodes
    ACT = auto()  # the caller has given an action
    CHANGE = auto()  # parameters, a reset of Unity or a restart


# Stopping is allowed in any state. Whatever else is missing here is a bug in the engine.
STATES: dict[State, dict[Event, State]] = {
    State.STOPPED: {Event.LAUNCH: State.CONNECTING},
    State.CONNECTING: {Event.MESSAGE: State.GREETED, Event.RESET: State.CONNECTING},
    # Before its first reset, Unity takes a goodbye to mean "play on alone": no use waiting.
    State.GREETED: {Event.ANSWER: State.CONFIRMING, Event.QUIT: State.STOPPED},
    State.CONFIRMING: {Event.MESSAGE: State.CONNECTED, Event.RESET: State.CONFIRMING},
    State.CONNECTED: {Event.RESET: State.RUNNING, Event.QUIT: State.STOPPED},
    State.RUNNING: {Event.MESSAGE: State.HANDLING, Event.RESET: State.OVERTAKEN},
    State.OVERTAKEN: {Event.MESSAGE: State.CONNECTED, Event.RESET: State.OVERTAKEN},
    State.HANDLING: {
        Event.ANSWER: State.RUNNING,
        Event.RESET: State.RUNNING,
        Event.HOLD: State.WAITING,
        Event.QUIT: State.QUITTING,
    },
    State.WAITING: {Event.RESUME: State.HANDLING, Event.QUIT: State.QUITTING},
    State.QUITTING: {},
}

# An event that is missing here changes nothing.
USES: dict[Use, dict[Event, Use]] = {
    Use.FRESH: {Event.SHOW: Use.FRESH_SHOWN, Event.ACT: Use.PLAYED, Event.CHANGE: Use.PLAYED},
    Use.FRESH_SHOWN: {Event.ACT: Use.PLAYED, Event.CHANGE: Use.PLAYED_SHOWN},
    Use.PLAYED: {Event.SHOW: Use.PLAYED_SHOWN},
    Use.PLAYED_SHOWN: {Event.ACT: Use.PLAYED},
}

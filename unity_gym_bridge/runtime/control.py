"""Which agents a view controls. Unity names its behaviors only as they appear."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from unity_gym_bridge.runtime.roster import ALL_SLOTS


class Control(Protocol):
    wanted: Sequence[str]  # the behavior names that the user typed

    def leaves_out(self, typed: str | None) -> bool:
        """Whether `others` may have agents to play under this name, or with None under any."""

    def admit(self, names: Sequence[str]) -> dict[str, int]:
        """For behaviors that appear together, how many of each one's slots the view controls."""

    def describe(self) -> str:
        """The agents that the view waits for, for an error message."""


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    """The behaviors that a typed name means: "team" matches "Team?team=0" and "Team?team=1"."""
    if wanted in names:
        return [wanted]
    wanted = wanted.strip()
    for spell in (str, str.casefold):
        found = [name for name in names if spell(wanted) in (spell(name), spell(short_name(name)))]
        if found:
            return found
    return []


def short_name(behavior: str) -> str:
    return behavior.partition("?team=")[0]


def only_match(wanted: str, names: Sequence[str]) -> str | None:
    found = matching(wanted, names)
    if len(found) > 1:
        raise ValueError(f"behavior={wanted!r} could mean any of {found}. Give the full name.")
    return found[0] if found else None


class OneBehavior:
    """The behavior that was asked for, or else the only one that the scene starts with.

    Attributes:
        name: Its full name, once it has appeared.
    """

    def __init__(self, wanted: str | None, slots: int) -> None:
        if wanted is not None and not isinstance(wanted, str):
            raise TypeError(f"behavior must be the name of one behavior; got {wanted!r}.")
        self._wanted, self._slots = wanted, slots
        self.wanted: Sequence[str] = [] if wanted is None else [wanted]
        self.name: str | None = None

    def leaves_out(self, typed: str | None) -> bool:
        return typed is None or self._slots < ALL_SLOTS or typed != self.name

    def admit(self, names: Sequence[str]) -> dict[str, int]:
        if self.name is None and self._wanted is not None:
            self.name = only_match(self._wanted, names)
        elif self.name is None:
            if len(names) > 1:
                raise ValueError(
                    f"This scene has the behaviors {list(names)}. Choose one, as in "
                    f"behavior={names[0]!r}."
                )
            self.name = names[0]
        return {name: self._slots if name == self.name else 0 for name in names}

    def describe(self) -> str:
        name = self.name or self._wanted
        if name is None:
            return "any behavior"
        return f"the one agent of {name!r} that make() controls" if self._slots == 1 else repr(name)


class ManyBehaviors:
    """The behaviors that were asked for, or else all but those left to others."""

    def __init__(
        self, wanted: str | Sequence[str] | None = None, left_to_others: Sequence[str] = ()
    ) -> None:
        if isinstance(wanted, str):
            wanted = [wanted]
        if wanted is not None and not (isinstance(wanted, (list, tuple)) and wanted):
            raise TypeError(f"behavior must be a name or a list of names; got {wanted!r}.")
        self._chosen = [OneBehavior(name, ALL_SLOTS) for name in wanted or ()]
        self._left_to_others = left_to_others
        self.wanted: Sequence[str] = wanted or ()

    def admit(self, names: Sequence[str]) -> dict[str, int]:
        if self._chosen:
            shares = [one.admit(names) for one in self._chosen]
            return {name: max(share[name] for share in shares) for name in names}
        left = {name for typed in self._left_to_others for name in matching(typed, names)}
        return {name: 0 if name in left else ALL_SLOTS for name in names}

    def leaves_out(self, typed: str | None) -> bool:
        if self._chosen:
            return all(one.leaves_out(typed) and typed not in one.wanted for one in self._chosen)
        return any(
            typed is None or matching(typed, [left]) or matching(left, [typed])
            for left in self._left_to_others
        )

    def describe(self) -> str:
        if self._chosen:
            return " or ".join(one.describe() for one in self._chosen)
        rest = f" that others={list(self._left_to_others)} leaves to the view"
        return "any behavior" + (rest if self._left_to_others else "")

"""Class attributes that can be set per instance, like fields in Unity's Inspector."""

from __future__ import annotations

import inspect
from typing import Any


class Configurable:
    """Takes any public field that the class declares as a keyword argument."""

    def __init__(self, **settings: Any) -> None:
        for name, value in settings.items():
            if name not in (fields := _fields(type(self))):
                raise TypeError(
                    f"{type(self).__name__} has no setting {name!r}. It has: {', '.join(fields)}. "
                    "To add one, declare it in the class body."
                )
            setattr(self, name, value)


def _fields(cls: type) -> list[str]:
    annotated = {name for base in cls.__mro__ for name in inspect.get_annotations(base)}
    # Methods and properties are descriptors.
    plain = {name for name, value in inspect.getmembers(cls) if not hasattr(value, "__get__")}
    return sorted(name for name in annotated | plain if not name.startswith("_"))

"""Copying PyTorch modules. Only code that already needs PyTorch imports this."""

from __future__ import annotations

import copy
from typing import Any

import torch


class _WithoutGradients(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_refused = func is torch.Tensor.__deepcopy__ and not args[0].is_leaf
        return args[0].detach().clone() if is_refused else func(*args, **(kwargs or {}))


def copy_module(module: Any) -> Any:
    """A deep copy, even if training left it results with gradients, which `deepcopy` refuses."""
    with _WithoutGradients():
        return copy.deepcopy(module)

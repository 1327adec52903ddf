"""What an exported file says about itself, and whether a model expects tables from Barracuda."""

from __future__ import annotations

from typing import Any

import onnx

from unity_gym_bridge.export.targets import Target

FORMAT = 2  # files of format 1 have no metadata, and take tables as they are
_FORMAT_KEY = "unity_gym_bridge.format"
_PACKAGE_KEY = "unity_gym_bridge.package_version"


def write_metadata(model: Any, target: Target) -> None:
    values = {_FORMAT_KEY: str(FORMAT), _PACKAGE_KEY: target.package_version}
    onnx.helper.set_model_props(model, values)


def expects_barracuda_tables(data: bytes) -> bool:
    """Whether a model, ours or another's, undoes Barracuda's layout of tables."""
    model = onnx.load_from_string(data)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if _FORMAT_KEY not in metadata:
        return not _is_format_1(model.graph) and _reorders_a_table(model.graph)
    if int(metadata[_FORMAT_KEY]) > FORMAT:
        raise ValueError(
            f"it has format {metadata[_FORMAT_KEY]}, and this release reads up to {FORMAT}; "
            "upgrade unity-gym-bridge"
        )
    return Target(metadata[_PACKAGE_KEY]).uses_barracuda


def _is_format_1(graph: Any) -> bool:
    """Our deterministic outputs copy their twins. In the trainer's models the twins are sampled."""
    return any(
        node.op_type == "Identity" and node.output[0] == f"deterministic_{node.input[0]}"
        for node in graph.node
    )


def _reorders_a_table(graph: Any) -> bool:
    """Unity's trainer, before `mlagents` 1.0, transposes each table and then reshapes it."""
    transposed = {
        node.output[0]
        for node in graph.node
        if node.op_type == "Transpose"
        and node.input[0].startswith("obs_")
        and [list(attribute.ints) for attribute in node.attribute] == [[0, 2, 1]]
    }
    return any(node.op_type == "Reshape" and node.input[0] in transposed for node in graph.node)

"""Gymnasium spaces as JSON, so that a saved policy needs neither its env nor a pickle."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.entities import EntityTable, PaddedSequence


def _bound_to_json(bound: np.ndarray) -> Any:
    """One value where all are equal. As text, because JSON has no infinity."""
    return (bound.flat[0] if bound.size and (bound == bound.flat[0]).all() else bound).astype(str).tolist()


def _bound_from_json(bound: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    text = np.array(bound)
    return np.broadcast_to(text == "True" if dtype.kind == "b" else text.astype(dtype), shape).copy()


def space_to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_json(inner)] for key, inner in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(inner) for inner in space]}
    if isinstance(space, PaddedSequence):
        entity, stack = space_to_json(space.entity), space.sequence.stack
        return {"type": "Sequence", "space": entity, "stack": stack, "rows": space.rows}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = str(space.dtype)
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "type": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": dtype,
        }
    assert isinstance(space, spaces.Box)
    low, high = _bound_to_json(space.low), _bound_to_json(space.high)
    box = {"type": "Box", "low": low, "high": high, "shape": list(space.shape), "dtype": dtype}
    if isinstance(space, EntityTable):
        return box | {"type": "EntityTable", "valid_column": space.valid_column}
    return box


def space_from_json(saved: dict[str, Any]) -> Space:
    match saved["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_json(inner)) for key, inner in saved["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(space_from_json, saved["spaces"]))
        case "Sequence":
            sequence = spaces.Sequence(space_from_json(saved["space"]), stack=saved["stack"])
            return PaddedSequence(sequence, saved["rows"])
        case "MultiBinary":
            return spaces.MultiBinary(saved["n"])
        case "Discrete":
            return spaces.Discrete(saved["n"], start=saved["start"], dtype=saved["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(saved["nvec"], saved["dtype"], start=saved["start"])
    shape, dtype = tuple(saved["shape"]), np.dtype(saved["dtype"])
    low, high = (_bound_from_json(saved[end], shape, dtype) for end in ("low", "high"))
    if saved["type"] == "EntityTable":
        return EntityTable(low, high, shape, dtype.type, valid_column=saved["valid_column"])
    return spaces.Box(low, high, shape, dtype.type)

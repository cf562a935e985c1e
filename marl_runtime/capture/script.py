"""Operations on fixed tensors, as a function of torch's own interpreter, which runs without Python's lock."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_runtime.capture.native import WORDS, address_of, launch_operator
from marl_runtime.capture.recording import NotCapturable

aten = torch.ops.aten
_COPIES = {aten.clone.default, aten._to_copy.default}
_FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}


@cache
def _out_variant(function: Any) -> Any:
    """The overload that writes into given tensors, unless there is none that does so without a copy."""
    wanted = [(each.name, each.type) for each in function._schema.arguments]
    for name in function.overloadpacket.overloads():
        other = getattr(function.overloadpacket, name)
        inputs = [(each.name, each.type) for each in other._schema.arguments if not each.is_out]
        if inputs == wanted and len(other._schema.arguments) > len(inputs):
            return None if torch.Tag.generated in other.tags else other
    return None


class Script:
    def __init__(self) -> None:
        self._graph: Any = torch._C.Graph()
        self._launches: list[np.ndarray] = []

    def words(self, *words: int) -> int:
        """The address of a launch, which lives as long as this script."""
        self._launches.append(np.array([*words, *[0] * (WORDS - len(words))], np.int64))
        return self._launches[-1].ctypes.data

    def add_kernel(self, kernel: Any, *arguments: int) -> None:
        words = self.words(address_of(kernel, len(arguments)), *arguments)
        self._node(launch_operator()[0], [self._graph.insertConstant(words)], 0)

    def add_operator(self, function: Any, arguments: dict[str, Any], results: list[Tensor | None]) -> None:
        """What `function` returns is to be written into `results`."""
        name = function.overloadpacket.__name__
        if not results:
            self._call(function, arguments)
        elif function in _COPIES:
            self._call(aten.copy_.default, {"self": results[0], "src": arguments["self"]})
        elif name in _FILLS:
            self._call(aten.fill_.Scalar, {"self": results[0], "value": _FILLS[name]})
        elif not self._call_into(function, arguments, results):
            for value, result in zip(self._call(function, arguments), results, strict=True):
                if result is not None:
                    self._call(aten.copy_.default, {"self": result, "src": value})

    def finish(self) -> Callable[[], None]:
        self._graph.registerOutput(self._graph.insertConstant(None))
        function = torch._C._create_function_from_graph("captured", self._graph)

        def run() -> None:
            # The optimiser would take the tensors for constants.
            optimises = torch._C._get_graph_executor_optimize(False)
            try:
                with torch._C._InferenceMode(True):
                    function()
            finally:
                torch._C._get_graph_executor_optimize(optimises)

        return run

    def _call_into(self, function: Any, arguments: dict[str, Any], results: list[Tensor | None]) -> bool:
        """By the overload that writes into `results`, if there is one that can be called."""
        if (variant := _out_variant(function)) is None or any(x is None for x in results):
            return False
        names = [each.name for each in variant._schema.arguments if each.is_out]
        try:
            self._call(variant, arguments | dict(zip(names, results, strict=True)))
        except NotCapturable:
            return False
        return True

    def _call(self, function: Any, arguments: dict[str, Any]) -> list[Any]:
        schema, inputs = function._schema, []
        for declared in schema.arguments:
            value, kind = arguments.get(declared.name, declared.default_value), declared.type
            kind = kind.getElementType() if isinstance(kind, torch.OptionalType) else kind
            if isinstance(kind, torch.TensorType) and isinstance(value, int | float):
                other = next(x for x in arguments.values() if isinstance(x, Tensor))
                value = torch.tensor(value, dtype=torch.result_type(other, value))
            inputs.append(self._value(value, kind))
        node = self._node(schema.name, inputs, len(schema.returns))
        # It picks an overload by types alone, and so reads max(x, out) as the maximum of two tensors.
        if node.schema() != str(schema):
            node.destroy()
            raise NotCapturable(f"torch's interpreter takes {function} for another operator")
        return [*node.outputs()]

    def _value(self, value: Any, kind: Any = None) -> Any:
        if isinstance(value, list | tuple):
            return (
                self._node("prim::ListConstruct", [self._value(x) for x in value], 1).output().setType(kind)
            )
        return value if isinstance(value, torch.Value) else self._graph.insertConstant(value)

    def _node(self, name: str, inputs: list[Any], outputs: int) -> Any:
        return self._graph.insertNode(self._graph.create(name, inputs, outputs))

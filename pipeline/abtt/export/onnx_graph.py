"""The transform as an ONNX model, step by step, so that it is as exact as `Transform.apply`."""

from typing import Any

import numpy as np

from abtt.api.plain_form import refuse_lengths
from abtt.errors import require
from abtt.maths.affine import AffineMap
from abtt.store.npz import transform_id
from abtt.version import __version__

INPUT, OUTPUT = "vectors", "mapped"
_OPSET, _IR_VERSION = 13, 7  # old ones, which every runtime in use can load


def _steps(onnx: Any, affine: AffineMap) -> tuple[list[Any], list[Any]]:
    """The graph's nodes, and its constants."""
    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(name: str, value: Any) -> str:
        constants.append(onnx.numpy_helper.from_array(np.asarray(value, "f4"), name))
        return name

    def add(operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator}_{len(nodes)}"
        nodes.append(onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    mean = affine.mean.astype(np.float32)
    rows = add("Sub", INPUT, constant("mean", mean))
    if len(affine.components):
        shares = add("MatMul", rows, constant("take", affine.components.T * affine.shrink))
        rows = add("Sub", rows, add("MatMul", shares, constant("components", affine.components)))
    if affine.matrix is not None:
        rows = add("MatMul", rows, constant("matrix", affine.matrix))
    # The offset makes up for the rounding of the mean.
    rows = add("Add", rows, constant("offset", affine.offset + affine.linear(mean - affine.mean)))
    if affine.normalize or affine.restores_zero_rows:
        constant("zero", 0)
    if affine.normalize:
        norms = add("ReduceL2", rows, axes=[1])
        divisors = add("Where", add("Equal", norms, "zero"), constant("one", 1), norms)
        rows = add("Div", rows, divisors)
    if affine.restores_zero_rows:
        is_zero = add("Equal", add("ReduceL1", INPUT, axes=[1]), "zero")
        rows = add("Where", is_zero, "zero", rows)
    add("Identity", rows, name=OUTPUT)
    return nodes, constants


def onnx_bytes(affine: AffineMap) -> bytes:
    refuse_lengths(affine, "an ONNX model")
    onnx = require("onnx", "export")
    helper = onnx.helper
    nodes, constants = _steps(onnx, affine)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", dim])]
        for name, dim in ((INPUT, affine.dim), (OUTPUT, affine.output_dim))
    )
    model = helper.make_model(
        helper.make_graph(nodes, affine.method, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="abtt",
        producer_version=__version__,
    )
    helper.set_model_props(model, {"transform_id": transform_id(affine)})
    return model.SerializeToString()

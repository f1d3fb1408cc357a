"""Writes a blend as one ONNX graph for each stage.

The members' latent states stand side by side, followed by one latent variable for each quality index that carries
the linear path with an eigenvalue of 1. So the ensemble is itself one Koopman model, and Eq. 12 holds for it.
Scaling and the blend's weights are folded into the layers, which leaves a few matrix products to run.
"""

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from scipy.linalg import block_diag

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.network import Network, graph_name
from koopline_trainer.sdk.candidates import FIRST_NETWORK, Blend
from koopline_trainer.sdk.inputs import Scaler
from koopline_trainer.sdk.koopman import Layer

# The newest versions that every Jetson wheel of onnxruntime loads.
OPSET = 17
IR_VERSION = 8
# The largest difference from PyTorch, in standard deviations of the quality index.
_TOLERANCE = 1e-3


def export_graphs(blend: Blend) -> dict[str, bytes]:
    return {graph_name(stage): _export_stage(blend, stage) for stage in range(len(blend.candidates.scalers))}


def make_test_vectors(blend: Blend, features: list[Floats]) -> Plain:
    """PyTorch's estimates for these parts and for a few far outside the history, and how far others may differ."""
    random = np.random.default_rng(0)
    wild = [
        own[:16] + random.choice(np.array([-1e30, 0, 1e30], np.float32), own[:16].shape) for own in features
    ]
    probes = [np.concatenate(pair) for pair in zip(features, wild, strict=True)]
    expected = blend.predict(probes)
    allowed = _TOLERANCE * blend.candidates.scale + 1e-5 * np.ptp(expected, axis=0) + 1e-6 * np.abs(expected)
    return {"features": probes, "estimates": expected, "allowed": allowed}


def check_parity(bundle: Bundle, vectors: Plain) -> None:
    """Refuses graphs that differ from PyTorch."""
    try:
        Network(bundle.with_section("test_vectors", vectors), "cpu")
    except UserError as refusal:
        raise UserError(
            f"The ONNX export disagrees with PyTorch ({refusal.__cause__}), so no model was written. Try another "
            "--seed, and if that fails too, reinstall onnxruntime and torch."
        ) from None


def eigenvalues(blend: Blend, usual_features: list[Floats]) -> list[Floats]:
    """Of each transition of the mean, at one row of features (Fig. 8). A dense matrix gives their magnitudes."""
    candidates, found = blend.candidates, []
    for stage, scaler, features in list(
        zip(candidates.network.stages, candidates.scalers, usual_features, strict=True)
    )[1:]:
        if candidates.design.dense_transition:
            values = torch.linalg.eigvals(stage.dense_transition).abs()
        else:
            hidden, _ = stage.encode(
                torch.from_numpy(scaler(features)).expand(candidates.network.members, -1, -1)
            )
            values = stage.mean_eigenvalues(hidden)
        found.append(values.flatten().numpy())
    return found


def _export_stage(blend: Blend, number: int) -> bytes:
    candidates = blend.candidates
    stage, scaler, design = candidates.network.stages[number], candidates.scalers[number], candidates.design
    indices, carried = candidates.line.quality_columns[number], len(candidates.scale)
    first_input = sum(len(earlier.gain) for earlier in candidates.scalers[:number])
    own = slice(first_input, first_input + len(scaler.gain))
    slopes = np.einsum("piq,pq->iq", candidates.slopes[:, own], blend.shares[1:FIRST_NETWORK])
    slopes += candidates.category_slopes[own] / np.where(candidates.scale > 0, candidates.scale, 1)

    graph = _Graph()
    inputs = _prepare(graph, scaler)
    gain = scaler.gain[:, None]
    weight, bias = np.hstack(list(stage.encoder.weight.numpy())) * gain, stage.encoder.bias.numpy().ravel()
    hidden = graph.silu(graph.linear(inputs, weight, bias))
    linear = graph.linear(inputs, slopes * gain, np.zeros(carried))
    latent = graph.add("Concat", graph.linear(hidden, *_side_by_side(stage.to_mean)), linear, axis=1)
    if number:
        if design.dense_transition:
            kept = graph.add(
                "MatMul", "upstream", block_diag(*stage.dense_transition.numpy(), np.eye(carried))
            )
        else:
            weight, bias = _side_by_side(stage.mean_eigenvalues)
            diagonal = graph.linear(
                hidden, np.pad(weight, ((0, 0), (0, carried))), np.append(bias, np.ones(carried))
            )
            kept = graph.add("Mul", diagonal, "upstream")
        latent = graph.add("Add", latent, kept)
    width = candidates.network.members * design.latent + carried
    outputs = {"latent": (latent, width)}

    if indices.stop > indices.start:
        weight, bias = _side_by_side(stage.head_hidden)
        head = graph.silu(graph.linear(latent, np.pad(weight, ((0, carried), (0, 0))), bias))
        shares = np.repeat(blend.shares[FIRST_NETWORK:, None, indices], design.copies, axis=0) / design.copies
        weight, bias = (shares * part.numpy() for part in (stage.head_output.weight, stage.head_output.bias))
        standard = graph.add(
            "Add",
            graph.linear(head, np.vstack(list(weight)), bias.sum(axis=(0, 1))),
            graph.add("Gather", latent, np.arange(width - carried, width)[indices], axis=1),
        )
        scaled = graph.add("Mul", standard, candidates.scale[indices])
        quality = graph.add("Add", scaled, (candidates.centre + blend.level)[indices])
        outputs["quality"] = (
            graph.clamp(quality, candidates.low[indices], candidates.high[indices]),
            len(weight.T),
        )
    widths = {"features": max(len(scaler.low), 1), **({"upstream": width} if number else {})}
    return graph.serialise(graph_name(number), widths, outputs)


def _prepare(graph: "_Graph", scaler: Scaler) -> str:
    """The scaler's work, but for its gain. A NaN counts as the usual value."""
    if not len(scaler.low):
        return "features"
    known = graph.add("Where", graph.add("IsNaN", "features"), scaler.centre[: len(scaler.low)], "features")
    values = graph.clamp(known, scaler.low, scaler.high)
    if len(scaler.flag_feature):
        flags = graph.add(
            "Equal", graph.add("Gather", "features", scaler.flag_feature, axis=1), scaler.flag_value
        )
        values = graph.add("Concat", values, graph.add("Cast", flags, to=TensorProto.FLOAT), axis=1)
    return graph.add("Sub", values, scaler.centre)


def _side_by_side(layer: Layer) -> tuple[Floats, Floats]:
    return block_diag(*layer.weight.numpy()), layer.bias.numpy().ravel()


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *operands: str | Floats | Ints, **attributes: int) -> str:
        """Adds a node whose operands are names or constants, and returns the name of its result."""
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"{operator}{len(self._nodes)}"
        node = helper.make_node(operator, names, [result])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self._nodes.append(node)
        return result

    def linear(self, values: str, weight: Floats, bias: Floats) -> str:
        # A stage without signals has one input column, which must count for nothing.
        return self.add("Gemm", values, weight if len(weight) else np.zeros((1, len(bias))), bias)

    def clamp(self, values: str, low: Floats, high: Floats) -> str:
        return self.add("Min", self.add("Max", values, low), high)

    def silu(self, values: str) -> str:
        return self.add("Mul", values, self.add("Sigmoid", values))

    def serialise(self, name: str, inputs: dict[str, int], outputs: dict[str, tuple[str, int]]) -> bytes:
        def table(name: str, width: int) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])

        named = [helper.make_node("Identity", [source], [output]) for output, (source, _) in outputs.items()]
        graph = helper.make_graph(
            self._nodes + named,
            name,
            [table(*item) for item in inputs.items()],
            [table(output, width) for output, (_, width) in outputs.items()],
            self._constants,
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
        )
        onnx.checker.check_model(model, full_check=True)
        content: bytes = model.SerializeToString()
        return content

    def _constant(self, values: Floats | Ints) -> str:
        name = f"constant{len(self._constants)}"
        if values.dtype.kind == "f":
            # Weights that decayed almost to nothing would make subnormal products, which are slow.
            values = np.where(np.abs(values) < 1e-25, 0, values).astype(np.float32)
        self._constants.append(numpy_helper.from_array(values, name))
        return name

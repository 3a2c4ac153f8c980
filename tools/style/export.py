"""Writes a style network as ONNX, with no more shape arithmetic than it needs."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from style.network import CANVAS_SIDE, CELL, Layer, StyleNetwork


class GraphBuilder:
    """Collects nodes and constants. Each method returns the name of the value it made."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, TensorProto] = {}

    def node(self, op: str, *inputs: str, name: str = "", **attributes: object) -> str:
        name = name or f"{op.lower()}{len(self.nodes)}"
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.nodes.append(node)
        return name

    def floats(self, name: str, values: Tensor | list[float] | float) -> str:
        array = values.numpy(force=True) if isinstance(values, Tensor) else values
        self.constants[name] = numpy_helper.from_array(np.array(array, np.float32), name)
        return name

    def ints(self, *values: int) -> str:
        name = "ints_" + "_".join(map(str, values))
        self.constants[name] = numpy_helper.from_array(np.array(values, np.int64), name)
        return name

    def divide_up(self, size: str, divisor: int) -> str:
        return self.node("Div", self.node("Add", size, self.ints(divisor - 1)), self.ints(divisor))

    def crop(self, value: str, size: str, name: str) -> str:
        return self.node("Slice", value, self.ints(0, 0), size, self.ints(2, 3), name=name)

    def upsample(self, value: str) -> str:
        return self.node(
            "Resize",
            value,
            "",
            self.floats("twice", [1, 1, 2, 2]),
            mode="nearest",
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        )


def add_layer(graph: GraphBuilder, layer: Layer, weight: Tensor, bias: Tensor, x: str) -> str:
    x = graph.upsample(x) if layer.upsample else x
    return graph.node(
        "Conv",
        graph.node("Pad", x, graph.ints(0, 0, 1, 1, 0, 0, 1, 1), mode="edge"),
        graph.floats(f"{layer.name}_weight", weight),
        graph.floats(f"{layer.name}_bias", bias),
        name=layer.name,
        kernel_shape=[3, 3],
        strides=[layer.stride] * 2,
    )


def add_canvas(graph: GraphBuilder, tile: Tensor, frame: str, size: str) -> str:
    repeats = graph.node("Concat", graph.ints(1, 1), graph.divide_up(size, 2 * CANVAS_SIDE), axis=0)
    tiled = graph.node("Tile", graph.upsample(graph.floats("tile", tile)), repeats)
    return graph.node("Concat", frame, graph.crop(tiled, size, "canvas"), axis=1)


def export(network: StyleNetwork, path: Path) -> None:
    """Saves the equivalent of `network.stylize`."""
    graph = GraphBuilder()
    size = graph.node("Slice", graph.node("Shape", "image"), graph.ints(2), graph.ints(4))
    padded_size = graph.node("Mul", graph.divide_up(size, CELL), graph.ints(CELL))
    missing = graph.node("Sub", padded_size, size)
    pads = graph.node("Concat", graph.ints(0, 0, 0, 0, 0, 0), missing, axis=0)
    frame = graph.node("Pad", "image", pads, mode="edge")
    if network.has_canvas:
        frame = add_canvas(graph, network.canvas(), frame, padded_size)
    values = {"frame": frame}
    for layer in network.layers:
        x = add_layer(graph, layer, *network.convolution(layer), values[layer.source])
        if layer.skip:
            x = graph.node("Add", x, values[layer.skip])
        values[layer.name] = graph.node("Relu", x) if layer.relu else x
    picture = values[network.layers[-1].name]
    clamped = graph.node("Clip", picture, graph.floats("black", 0), graph.floats("white", 1))
    graph.crop(clamped, size, "stylized")

    image, stylized = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, "height", "width"])
        for name in ("image", "stylized")
    )
    constants = list(graph.constants.values())
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, path.stem, [image], [stylized], constants),
        opset_imports=[helper.make_opsetid("", 17)],
        producer_name="bevy_infer train_style",
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)

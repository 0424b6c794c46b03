"""Changes one thing about a small model, to see whether a failure needs it. What comes out may not be valid."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from ...drawing.models import drawable_operators
from ...ir.graph import Array, Node
from ...ir.model import Model
from ...ir.spelling import move
from ...protos.schemas import NEWEST_OPSET, attribute_value, make_attribute, signature
from ...protos.scopes import DEFAULT_DOMAINS, names_read
from ...protos.versions import OLDEST_OPSET, use_oldest_versions
from .sketch import MALFORMED, Sketch

MAX_ELEMENTS = 1 << 21

_ABOVE_ZERO = (
    "block_size blocksize dilations group hidden_size kernel_shape num_groups num_outputs size strides".split()
)
_WORDS = {
    "auto_pad": "NOTSET SAME_LOWER SAME_UPPER VALID",
    "approximate": "none tanh",
    "coordinate_transformation_mode": "align_corners asymmetric half_pixel pytorch_half_pixel",
    "direction": "forward reverse",
    "nearest_mode": "ceil floor round_prefer_ceil round_prefer_floor",
    "padding_mode": "border reflection zeros",
    "reduction": "add max min mul",
}
_MODES = ("nearest linear cubic", "constant edge reflect wrap", "CRD DCR", "avg max")
_NEVER_ADDED = ("layout", "training_mode", "stash_type", "saturate", "storage_order", "noop_with_empty_axes")
_NEUTRAL = {"dilations": 1, "output_padding": 0, "pads": 0, "strides": 1}
_LONGEST_PARAMETER = 10  # A short list of integers says where or how, and a longer one is data.

_OF_ONE = frozenset(
    """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal
    Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh""".split()
)
_OF_TWO = frozenset("Add Div Greater GreaterOrEqual Less LessOrEqual Max Min Mul Pow Sub".split())

_Variation = Callable[[Sketch, Random], Sketch | None]


def varied(sketch: Sketch, random: Random) -> Sketch | None:
    try:
        return usable(random.choice(_VARIATIONS)(sketch, random))
    except MALFORMED:
        return None


def usable(sketch: Sketch | None) -> Sketch | None:
    if sketch is None or not sketch.inputs or not sketch.is_valid or not all(map(_suits_its_weights, sketch.graph)):
        return None
    return sketch if all(0 < count <= MAX_ELEMENTS for count in sketch.element_counts) else None


def _suits_its_weights(node: Node) -> bool:
    """What shape inference leaves unchecked about the commonest layers."""
    if node.op not in ("Conv", "ConvTranspose") or not all(value.is_static for value in node.inputs[1:]):
        return True
    weights, *bias = node.inputs[1:]
    return list(weights.shape[2:]) == node["kernel_shape"] and all(b.shape == node.output.shape[1:2] for b in bias)


def _like(array: Array, shape: Sequence[int], random: Random) -> Array:
    """Other values of the same kind: still positive, still indices in range, still masked."""
    rng, size = np.random.default_rng(random.getrandbits(32)), tuple(shape)
    if not array.size:
        return np.zeros(size, array.dtype)
    drawn = np.asarray(rng.choice(array.ravel(), size))
    if array.dtype.kind != "f" or (array == np.round(array)).all() or (array.size > 1 and np.ptp(array) == 0):
        return drawn
    signs = rng.choice([-1, 1], size) if array.min() < 0 else 1
    return np.where(np.isfinite(drawn), drawn * signs * rng.uniform(0.5, 1.3, size), drawn).astype(array.dtype)


def _is_parameter(sketch: Sketch, name: str) -> bool:
    data = sketch.constants.get(name)
    return data is not None and data.dtype.kind == "i" and data.ndim <= 1 and data.size <= _LONGEST_PARAMETER


def shapes_of(sketch: Sketch) -> dict[str, list[int]]:
    """Of the inputs and weights."""
    of_resize = {name for node in sketch.nodes if node.op_type in ("Resize", "Upsample") for name in node.input[1:]}
    is_data = {name: name not in of_resize and not _is_parameter(sketch, name) for name in sketch.arrays}
    return {name: list(array.shape) for name, array in sketch.arrays.items() if is_data[name]}


def _reshaped(sketch: Sketch, shapes: Mapping[str, Sequence[int]], random: Random) -> Sketch | None:
    if any(np.prod(shape, dtype=float) > MAX_ELEMENTS for shape in shapes.values()):
        return None

    def fitted(name: str, array: Array) -> Array:
        return array if tuple(shapes.get(name, array.shape)) == array.shape else _like(array, shapes[name], random)

    return replace(
        sketch,
        inputs={name: [fitted(name, array) for array in arrays] for name, arrays in sketch.inputs.items()},
        constants={name: fitted(name, array) for name, array in sketch.constants.items()},
    )


def with_size(sketch: Sketch, name: str, axis: int, new: int, random: Random) -> Sketch | None:
    """One axis at another size, and as few others with it as keep the model valid."""
    shapes = shapes_of(sketch) | {name: list(sketch.arrays[name].shape)}
    old, from_end = shapes[name][axis], axis - len(shapes[name])
    companions: tuple[Callable[[str, int], bool], ...] = (
        lambda other, at: at - len(shapes[other]) == from_end and (old > 1 or other in sketch.inputs),
        lambda other, at: False,
        lambda other, at: other != name and (at < 2 or len(shapes[other]) < 4),
        lambda other, at: True,
    )
    for goes_along in companions:
        changed = {
            other: [
                new if (other, at) == (name, axis) or (size == old and goes_along(other, at)) else size
                for at, size in enumerate(shape)
            ]
            for other, shape in shapes.items()
        }
        resized = _reshaped(sketch, changed, random)
        if resized and (found := usable(_with_targets_following(resized, old, new))):
            return found
    return None


def _with_targets_following(sketch: Sketch, old: int, new: int) -> Sketch:
    """A Reshape or an Expand names sizes too."""
    constants = dict(sketch.constants)
    for node in sketch.nodes:
        if node.op_type in ("Expand", "Reshape") and (target := constants.get(node.input[-1])) is not None:
            places, target = np.flatnonzero(target == old), target.copy()
            if node.op_type == "Expand":
                target[places] = new if old > 1 else 1
            elif target.size and -1 not in target:
                target[places[0] if places.size else target.argmax()] = -1
            constants[node.input[-1]] = target
    return replace(sketch, constants=constants)


def _some_axis(sketch: Sketch, random: Random) -> tuple[str, int, int] | None:
    axes = [(name, axis, size) for name, shape in shapes_of(sketch).items() for axis, size in enumerate(shape)]
    return random.choice(axes) if axes else None


def _other_size(sketch: Sketch, random: Random) -> Sketch | None:
    if not (found := _some_axis(sketch, random)):
        return None
    name, axis, size = found
    sizes = {1, 2, size - 1, size + 1, size // 2, size * 2, random.randint(3, 9), random.randint(3, 40)} - {0, size}
    return with_size(sketch, name, axis, random.choice(sorted(sizes)), random)


def grown(sketch: Sketch, random: Random) -> Sketch | None:
    """With one or two axes as long as real models have them."""
    result = None
    for _ in range(random.choice((1, 2, 2))):
        if found := _some_axis(result or sketch, random):
            size = random.choice((48, 64, 96, 130, 224, 256, 320, 520, 768, 1030, 2100, 4200, 8400, 17000, 70000))
            result = with_size(result or sketch, *found[:2], size, random) or result
    return result


def _other_rank(sketch: Sketch, random: Random) -> Sketch | None:
    shapes = shapes_of(sketch)
    rank = random.choice((max, max, min))(map(len, shapes.values()), default=0)
    place, size = random.choice((0, random.randint(0, rank))), random.choice((1, 2, 3))
    grows = rank == 0 or random.random() < 0.5
    for shape in shapes.values():
        if len(shape) == rank:
            shape[place : place + (not grows)] = [size] * grows
    return replace(found, free={}) if (found := _reshaped(sketch, shapes, random)) else None


def _other_broadcasting(sketch: Sketch, random: Random) -> Sketch | None:
    if len(shapes := shapes_of(sketch)) < 2 or not (result := sketch.graph.outputs[0]).is_static:
        return None
    thinned = [size if random.random() < 0.5 else 1 for size in result.sizes]
    shape = random.choice(([], [1], result.sizes, thinned, thinned[random.randint(0, len(thinned)) :]))
    return _reshaped(sketch, {random.choice(list(shapes)): shape}, random)


def _with_node(sketch: Sketch, random: Random) -> tuple[Sketch, onnx.NodeProto]:
    """A copy, and one of its nodes, which is its own to edit."""
    nodes, index = list(sketch.nodes), random.randrange(len(sketch.nodes))
    nodes[index] = deepcopy(nodes[index])
    return replace(sketch, nodes=tuple(nodes)), nodes[index]


def _other_integers(numbers: Sequence[int], name: str, rank: int, random: Random) -> list[int]:
    changed = list(numbers)
    if name == "perm":
        return random.sample(changed, len(changed))
    place = random.randrange(len(changed))
    number = changed[place]
    choices = [0, 1, number - 1, number + 1, random.randint(0, 4)] if abs(number) < 1 << 30 else [1, 2, -1]
    if name in ("axis", "axes"):
        choices = [number - rank if number >= 0 else number + rank, -1, random.randint(0, max(rank - 1, 0))]
    least = 1 if name in _ABOVE_ZERO or name in ("repeats", "steps", "K", "k") else 0 if min(changed) >= 0 else -9
    changed[place] = max(random.choice(choices), -9 if name in ("axis", "axes") else least)
    form = random.random()
    if len(changed) > 1 and form < 0.25 and name != "axes":
        return [changed[place]] * len(changed)
    if name == "pads" and form < 0.5:
        return changed[: len(changed) // 2] * 2
    return changed[1:] if name == "axes" and len(changed) > 1 and form < 0.3 else changed


def _other_value(name: str, value: Any, rank: int, random: Random) -> Any:
    if isinstance(value, str):
        words = _WORDS.get(name) or next((modes for modes in _MODES if value in modes.split()), value)
        return random.choice(words.split())
    if isinstance(value, float):
        return random.choice((0.1, 0.5, 1.0, 2.0, value / 2))
    if isinstance(value, int):
        is_flag = value in (0, 1) and name not in ("axis", *_ABOVE_ZERO)
        return (
            value
            if name in ("to", "dtype")
            else 1 - value
            if is_flag
            else _other_integers([value], name, rank, random)[0]
        )
    return _other_integers(value, name, rank, random) if isinstance(value, list) and _are_integers(value) else None


def _are_integers(items: Sequence[Any]) -> bool:
    return bool(items) and all(isinstance(item, int) for item in items)


def _other_attribute(sketch: Sketch, random: Random) -> Sketch | None:
    changed, node = _with_node(sketch, random)
    read = next(each for each in sketch.graph if each.output.name == node.output[0])
    if node.domain not in DEFAULT_DOMAINS or not (written := signature(node.op_type, sketch.opset)):
        return None
    given = {attribute.name: attribute for attribute in node.attribute}
    if not (names := [name for name in written.attributes if name in given or name not in _NEVER_ADDED]):
        return None
    name, rank = random.choice(names), len(read.inputs[0].known_shape or ()) if read.inputs else 0
    old = attribute_value(given[name]) if name in given else read.attrs.get(name)
    if name in given:
        node.attribute.remove(given[name])
        if random.random() < 0.3:
            return None if written.schema.attributes[name].required else changed
    is_spelt_out = name not in given and random.random() < 0.25
    new = old if is_spelt_out else _other_value(name, old, rank, random)
    if new is None or (new == old and not is_spelt_out) or written.attributes[name] == AttributeProto.GRAPH:
        return None
    if name == "auto_pad" and new != "NOTSET" and "pads" in given:
        node.attribute.remove(given["pads"])
    if name == "pads" and "auto_pad" in given:
        node.attribute.remove(given["auto_pad"])
    node.attribute.append(make_attribute(name, new, written.attributes[name]))
    if "Conv" not in node.op_type or name not in ("kernel_shape", "group") or node.input[1] not in sketch.arrays:
        return changed
    shape = list(sketch.arrays[node.input[1]].shape)
    shape[1:] = [shape[1], *new] if name == "kernel_shape" else [max(shape[1] * old // new, 1), *shape[2:]]
    return _reshaped(changed, {node.input[1]: shape}, random)


def _other_constant(sketch: Sketch, random: Random) -> Sketch | None:
    places = [(node, at) for node in sketch.nodes for at, name in enumerate(node.input) if name in sketch.constants]
    if not places:
        return None
    node, at = random.choice(places)
    data, written = sketch.constants[name := node.input[at]], signature(node.op_type, sketch.opset)
    if not data.size or not written:
        return None
    if _is_parameter(sketch, name):
        rank = len(sketch.values[node.input[0]].known_shape or ())
        formal = written.inputs[min(at, len(written.inputs) - 1)]
        numbers = np.array(_other_integers(data.ravel().tolist(), formal, rank, random), data.dtype)
        new = numbers if data.ndim else numbers.reshape(())
    elif name not in shapes_of(sketch):
        new = data.copy()
        new[random.randrange(len(new))] = random.choice((1, 1, 2, 3, 0.5, 1.5))
    elif data.dtype.kind in "fi":
        number = random.choice((1, 2, 3, -1, 0, 0.5, 1.7))
        new = random.choice((np.full_like(data, number), np.asarray(np.abs(data)), _like(data, data.shape, random)))
    else:
        return None
    return replace(sketch, constants={**sketch.constants, name: new})


def _other_state(sketch: Sketch, random: Random) -> Sketch | None:
    """A constant that is fed, or an input that is constant."""
    if not (names := list(shapes_of(sketch))):
        return None
    name, inputs, constants = random.choice(names), dict(sketch.inputs), dict(sketch.constants)
    if name in inputs:
        constants[name] = inputs.pop(name)[0]
    else:
        inputs[name] = [constants.pop(name)] * len(sketch.feeds)
    changed = replace(sketch, inputs=inputs, constants=constants)
    is_live = {*inputs, *(name for node in sketch.nodes for name in node.output)}.intersection
    return changed if all(is_live(names_read(node)) for node in sketch.nodes) else None


def _other_operands(sketch: Sketch, random: Random) -> Sketch | None:
    """One fewer, one of its own in the place of a repeated one, or the first two swapped."""
    changed, node = _with_node(sketch, random)
    written, names = signature(node.op_type, sketch.opset), list(node.input)
    if not written or len(names) < 2:
        return None
    if names[0] == names[1] and names[0] in sketch.inputs:
        node.input[1] = twin = f"{names[0]}_twin"
        arrays = [_like(array, array.shape, random) for array in sketch.inputs[names[0]]]
        return replace(changed, inputs={**sketch.inputs, twin: arrays})
    if len(names) > written.required_inputs and random.random() < 0.7:
        at = random.randrange(written.required_inputs, len(names))
        names[at : at + 1] = [] if written.is_variadic or at == len(names) - 1 else [""]
    elif written.input_type(0) == written.input_type(1) and written.inputs[0] in ("A", "data_0", "inputs"):
        names[:2] = names[1::-1]
    else:
        return None
    node.input[:] = names
    return changed.part(range(len(changed.nodes))) if changed.is_valid else None


def _other_outputs(sketch: Sketch, random: Random) -> Sketch | None:
    name = random.choice([name for node in sketch.nodes for name in node.output if name])
    if name not in sketch.outputs:
        return replace(sketch, outputs=(name, *sketch.outputs))
    is_read = any(name in names_read(node) for node in sketch.nodes)
    return replace(sketch, outputs=tuple(other for other in sketch.outputs if other != name)) if is_read else None


def _other_opset(sketch: Sketch, random: Random) -> Sketch | None:
    return respelt(sketch, random.choice((sketch.opset, 11, 13, 18, random.randint(OLDEST_OPSET, NEWEST_OPSET - 1))))


def respelt(sketch: Sketch, opset: int) -> Sketch | None:
    """As that opset has it. At its own, that writes every default out."""
    model, spells_all = Model(replace(sketch, in_nodes=frozenset()).model), opset == sketch.opset
    if any(node.subgraphs for node in model.graph):
        return None
    model.graph.opset = opset
    for node in model.graph:
        move(node, opset)
        node.is_verbatim &= not spells_all
    use_oldest_versions(moved := model.to_proto())
    return Sketch.of(moved, sketch.feeds)


def _other_type(sketch: Sketch, random: Random) -> Sketch | None:
    is_plain = _type_of(sketch) == np.float32
    return _retyped(sketch, random.choice(("float64", "float16", "int32", "int64")) if is_plain else "float32")


def _type_of(sketch: Sketch) -> np.dtype[Any]:
    return next(iter(sketch.inputs.values()))[0].dtype


def _retyped(sketch: Sketch, name_of_type: str) -> Sketch:
    old, new = _type_of(sketch), np.dtype(name_of_type)
    names = [name for name in shapes_of(sketch) if sketch.arrays[name].dtype == old]

    def converted(name: str, array: Array) -> Array:
        if name not in names or array.dtype.kind not in "fiub":
            return array
        scaled = np.nan_to_num(array * 3.0).clip(-999, 999) if new.kind == "i" else array
        with np.errstate(over="ignore"):
            result = np.asarray(scaled).astype(new)
        return np.where(result == 0, 1, result).astype(new)  # It may be a divisor.

    return replace(
        sketch,
        inputs={name: [converted(name, array) for array in arrays] for name, arrays in sketch.inputs.items()},
        constants={name: converted(name, array) for name, array in sketch.constants.items()},
    )


def _plainer_file(sketch: Sketch, random: Random) -> Sketch | None:
    if any(sketch.free.values()):
        return replace(
            sketch, free={name: [axis for axis in axes if random.random() < 0.4] for name, axes in sketch.free.items()}
        )
    return replace(sketch, in_nodes=frozenset()) if sketch.in_nodes else None


_VARIATIONS: tuple[_Variation, ...] = (
    *[_other_size] * 5,
    *[_other_attribute] * 6,
    *[_other_constant] * 3,
    *(_other_rank, _other_rank, _other_broadcasting, _other_broadcasting, _other_opset, _other_opset),
    *(_other_state, _other_operands, _other_outputs, _other_type, _plainer_file),
)


def plainer(sketch: Sketch) -> Iterator[Sketch]:
    """With one thing at a time left at its plainest. What then comes out right was needed for the failure."""
    unread = tuple(name for name in sketch.outputs if not sketch.values[name].readers)
    if unread != sketch.outputs and (found := usable(replace(sketch, outputs=unread))):
        yield found
    if _type_of(sketch) != np.float32 and (found := usable(_retyped(sketch, "float32"))):
        yield found
    if any(sketch.free.values()) and (found := usable(replace(sketch, free={}))):
        yield found
    for index, node in enumerate(sketch.nodes):
        for plain in _plainer_nodes(node, sketch.opset):
            changed = replace(sketch, nodes=(*sketch.nodes[:index], plain, *sketch.nodes[index + 1 :]))
            if found := usable(changed) and changed.part(range(len(changed.nodes))):
                yield found


def _settings(node: onnx.NodeProto) -> list[Any]:
    return list(map(helper.get_attribute_value, node.attribute))


def _plainer_nodes(node: onnx.NodeProto, opset: int) -> Iterator[onnx.NodeProto]:
    if node.domain not in DEFAULT_DOMAINS or not (written := signature(node.op_type, opset)):
        return
    for place, attribute in enumerate(node.attribute):
        plain, formal = deepcopy(node), written.schema.attributes.get(attribute.name)
        if attribute.name in _NEUTRAL and attribute.ints:
            plain.attribute[place].ints[:] = [_NEUTRAL[attribute.name]] * len(attribute.ints)
        elif formal and formal.default_value.name:
            plain.attribute[place].CopyFrom(formal.default_value)
        elif formal and not formal.required:
            del plain.attribute[place]
        if attribute.type != AttributeProto.TENSOR and _settings(plain) != _settings(node):
            yield plain
    if len(node.input) > max(written.required_inputs, 1 + written.is_variadic):
        del (plain := deepcopy(node)).input[-1]
        yield plain


def with_siblings(sketch: Sketch, output: str) -> Iterator[Sketch]:
    """The node of that output as each operator that takes such operands too. A backend often shares their code."""
    index = next(index for index, node in enumerate(sketch.nodes) if output in node.output)
    node = sketch.nodes[index]
    own = None if node.domain else signature(node.op_type, sketch.opset)
    for op in drawable_operators() if own else ():
        other = signature(op, sketch.opset)
        if not (own and other) or op == node.op_type:
            continue
        is_elementwise = {op, node.op_type} <= (_OF_TWO if len(node.input) == 2 else _OF_ONE)
        if is_elementwise or (other.inputs, other.attributes.keys()) == (own.inputs, own.attributes.keys()):
            sibling = helper.make_node(op, node.input, node.output)
            sibling.attribute.extend(() if is_elementwise else node.attribute)
            if found := usable(replace(sketch, nodes=(*sketch.nodes[:index], sibling, *sketch.nodes[index + 1 :]))):
                yield found

"""What holds for the windows of convolutions and pools alike."""

from collections.abc import Sequence

from rewriter import Node, Value, rebuild, require, rule
from rewriter.authoring import overhang, padding, spans

from ..shared.axes import narrow, reshape

_PER_AXIS = ("kernel_shape", "strides", "dilations")


@rule("(Conv | ConvTranspose | MaxPool | AveragePool | LpPool)(*_, **_)", exactness="exact")
def explicit_padding(node: Node) -> Sequence[Value] | None:
    """`auto_pad` and `output_shape` stand for `pads` that follow from the sizes."""
    if node["auto_pad"] == "NOTSET" and not node["output_shape"]:
        return None
    before, after = padding(node)
    changes = {"auto_pad": "NOTSET", "pads": before + [max(width, 0) for width in after]}
    if node.op != "ConvTranspose":
        return rebuild(node, **changes, **({"ceil_mode": 0} if node["ceil_mode"] else {}))
    extra = [width - min(missing, 0) for width, missing in zip(node["output_padding"], after, strict=True)]
    return rebuild(node, **changes, output_shape=None, output_padding=extra)


@rule("(Conv | ConvTranspose | MaxPool | AveragePool)(x, *others, auto_pad='NOTSET', **_)", exactness="exact")
def window_in_two_dimensions(node: Node, x: Value, *others: Value) -> Value | None:
    """A window along one axis is a window of height 1 on an image of height 1."""
    if x.rank != 3 or node["output_shape"] or node.needs(1):
        return None
    lifted = [reshape(value, [*value.shape[:2], 1, value.shape[2]]) for value in (x, *others[:1])]
    changes = {name: [1, *node[name]] for name in _PER_AXIS} | {"pads": [0, node["pads"][0], 0, node["pads"][1]]}
    if node.op == "ConvTranspose":
        changes["output_padding"] = [0, *node["output_padding"]]
    return reshape(rebuild(node, *lifted, **changes)[0], node.output.shape)


@rule("(Conv | MaxPool | AveragePool)(x, *_, auto_pad='NOTSET', **_)", exactness="exact")
def crop_unread_tail(node: Node, x: Value) -> Sequence[Value] | None:
    """What lies behind the last window is never read, so it can be cut off: first the padding, then the input."""
    require(not node["ceil_mode"] and not node.needs(1) and not any(overhang(node)))
    before, after = padding(node)
    kept, cropped = [], x
    for axis, (span, stride, start) in enumerate(zip(spans(node), node["strides"], before, strict=True), 2):
        if not isinstance(length := x.shape[axis], int):
            kept.append(after[axis - 2])
            continue
        reach = (int(node.output.shape[axis]) - 1) * stride + span - start
        require(reach > 0, "its windows lie wholly in the padding")
        kept.append(max(reach - length, 0))
        cropped = narrow(cropped, axis, 0, reach) if reach < length else cropped
    return None if cropped is x and kept == after else rebuild(node, cropped, pads=before + kept)

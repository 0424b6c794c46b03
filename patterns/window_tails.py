"""The end of an input that no window reaches."""

from collections.abc import Sequence

from rewriter import Node, Value, rebuild, require, rule
from rewriter.windows import overhang, padding, spans

from ._axes import narrow


@rule("(Conv | MaxPool | AveragePool)(x, *_, auto_pad='NOTSET', **_)", exactness="exact")
def crop_unread_tail(node: Node, x: Value) -> Sequence[Value] | None:
    """What lies behind the last window is never read, so it can be cut off: first the padding, then the input."""
    require(not node["ceil_mode"] and not node.needs(1) and not any(overhang(node)))
    before, after = padding(node)
    kept, cropped = [], x
    for axis, (span, stride, start) in enumerate(zip(spans(node), node["strides"], before, strict=True), 2):
        length, reach = int(x.shape[axis]), (int(node.output.shape[axis]) - 1) * stride + span - start
        require(reach > 0, "its windows lie wholly in the padding")
        kept.append(max(reach - length, 0))
        cropped = narrow(cropped, axis, 0, reach) if reach < length else cropped
    return None if cropped is x and kept == after else rebuild(node, cropped, pads=before + kept)

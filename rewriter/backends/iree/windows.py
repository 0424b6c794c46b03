"""Limits on convolution, pooling and resizing."""

from __future__ import annotations

from rewriter import Effect, Node, limit
from rewriter.authoring import overhang, padding, resize_factors, spans


@limit(Effect.REFUSED, "AveragePool Conv MaxPool")
def lone_window(node: Node) -> bool:
    """Along an axis with only one window, that window must reach the end."""
    axes = zip(node.inputs[0].shape[2:], node.output.shape[2:], spans(node), *padding(node), strict=True)
    return any(count == 1 and before + length + after > span > 1 for length, count, span, before, after in axes)


@limit(Effect.REFUSED, "Conv")
def grouped_conv_to_a_point(node: Node) -> bool:
    """A grouped Conv with a bias must give more than one pixel."""
    return node["group"] > 1 and node["B"] and set(node.output.shape[2:]) == {1}


@limit(Effect.REFUSED, "AveragePool MaxPool")
def pool_overhang(node: Node) -> bool:
    """A pool takes no `ceil_mode`, and no window past its padding."""
    return node["ceil_mode"] or any(overhang(node))


@limit(Effect.WRONG, "ConvTranspose")
def cropped_and_extended(node: Node) -> bool:
    """`output_padding` does not go with padding that is as long as the kernel."""
    return any(node["output_padding"]) and any(a >= span for a, span in zip(padding(node)[0], spans(node), strict=True))


@limit(Effect.REFUSED, "Resize")
def resize_form(node: Node) -> bool:
    """Resize takes the height and width of an image, with no `axes`, cropping or filtering."""
    return (
        node.output.rank != 4
        or not set(resize_factors(node)) <= {2, 3}
        or any(node[name] for name in ("axes", "antialias", "exclude_outside", "extrapolation_value"))
        or node["keep_aspect_ratio_policy"] != "stretch"
    )

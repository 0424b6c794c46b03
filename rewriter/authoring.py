"""What authors of rules, passes and limits need beyond `rewriter` itself. The built-in ones use nothing else.

docs/authoring.md describes each name.
"""

from .analysis.dataflow import Dataflow
from .analysis.folding import MAX_OPTIONAL_BYTES, RANDOM
from .analysis.infinities import infinities, inherit_infinities, is_masked, may_be_infinite, reads_minus_infinity
from .analysis.rounding import LONGEST_SAFE_SUM, is_centred, is_raw, is_threshold, must_be_exact, summed_length
from .analysis.value_ranges import LARGEST_EXACT_INTEGER, limits_of, value_range, value_ranges_assuming
from .analysis.windows import (
    has_oversized_window,
    overhang,
    padding,
    resize_factors,
    resize_rows,
    same_padding,
    sampled_positions,
    spans,
)
from .ir.dims import Dim, Shape, Size, is_static, is_stretched, product, provably_different, provably_equal
from .ir.graph import Absent
from .ir.inference import frozen_attributes
from .ir.inputs import declared_sizes
from .ir.model import read_graph
from .ir.reading import read_subgraph
from .ir.shapes import VIEWS, entries_of, slice_ranges
from .ir.spelling import spell, written_inputs
from .language.bounds import largest_allowed, limits_exceeded, placeholder
from .language.builder import constant_results, graph_inputs, steps_within_limit, target_precision, with_shape
from .language.inlining import inline_call, inline_definition, inline_known_branch, inline_subgraph
from .language.matching import match
from .language.pattern import Call, parse_pattern
from .protos.files import ModelFile
from .protos.quantization import is_quantized
from .protos.schemas import numpy_type, onnx_type, signature
from .protos.scopes import Names, all_graphs, fed_inputs, subgraphs
from .protos.versions import default_opset
from .protos.weights import require_constant_size
from .support.errors import Declined
from .support.reports import some_of
from .targets.findings import limits_from
from .targets.target import Limit, Release, limits_in, parse_release, spell_release
from .targets.toml import prices_from

__all__ = [
    "LARGEST_EXACT_INTEGER",
    "LONGEST_SAFE_SUM",
    "MAX_OPTIONAL_BYTES",
    "RANDOM",
    "VIEWS",
    "Absent",
    "Call",
    "Dataflow",
    "Declined",
    "Dim",
    "Limit",
    "ModelFile",
    "Names",
    "Release",
    "Shape",
    "Size",
    "all_graphs",
    "constant_results",
    "declared_sizes",
    "default_opset",
    "entries_of",
    "fed_inputs",
    "frozen_attributes",
    "graph_inputs",
    "has_oversized_window",
    "infinities",
    "inherit_infinities",
    "inline_call",
    "inline_definition",
    "inline_known_branch",
    "inline_subgraph",
    "is_centred",
    "is_masked",
    "is_quantized",
    "is_raw",
    "is_static",
    "is_stretched",
    "is_threshold",
    "largest_allowed",
    "limits_exceeded",
    "limits_from",
    "limits_in",
    "limits_of",
    "match",
    "may_be_infinite",
    "must_be_exact",
    "numpy_type",
    "onnx_type",
    "overhang",
    "padding",
    "parse_pattern",
    "parse_release",
    "placeholder",
    "prices_from",
    "product",
    "provably_different",
    "provably_equal",
    "read_graph",
    "read_subgraph",
    "reads_minus_infinity",
    "require_constant_size",
    "resize_factors",
    "resize_rows",
    "same_padding",
    "sampled_positions",
    "signature",
    "slice_ranges",
    "some_of",
    "spans",
    "spell",
    "spell_release",
    "steps_within_limit",
    "subgraphs",
    "summed_length",
    "target_precision",
    "value_range",
    "value_ranges_assuming",
    "with_shape",
    "written_inputs",
]

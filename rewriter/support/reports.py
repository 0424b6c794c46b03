"""What the library tells its caller. Plain data, which the command prints or turns into JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

UNVERIFIED = "Not verified"  # How that notice begins. It comes last.

FOLDING = "fold_constants"  # The pass that mends shape arithmetic.
FREE_SIZES = "free_dimensions"  # The limit of a blocker that asks for sizes. If it comes first, they are all it takes.
HINTS = (FREE_SIZES, "input_types", "quantization", "approximation", "float_types")  # They name options, not faults.
PRECISIONS = {"exact": "exact", "rounding": "equal up to rounding", "approximate": "approximate"}  # By exactness.

_EXAMPLES = 3


@dataclass(frozen=True)
class Blocker:
    """Something in a model that the backend does not compute correctly."""

    node: str  # Its name, or that of its output if it has none. Empty for the model as a whole.
    op: str
    output: str
    limit: str
    reason: str
    effect: str  # "silently wrong", "refused" or "not shown to work"; or "left to the CPU", which blocks nothing
    evidence: str  # "ran", "documented", "reported" or "inferred"
    advice: str = ""  # Why no rule helps, and what to try.
    mendable: bool = False
    origin: str = ""  # The first output of the original's node that holds it, or that it was made from.
    detail: str = ""  # What this node has, of all that the limit looks at.
    rule: str = ""  # The one that mends it.


@dataclass(frozen=True)
class Change:
    """Nodes of the source, and those that stand for them in the result. One without a name goes by its output's."""

    rule: str
    old: tuple[str, ...]
    new: tuple[str, ...]  # None, where they became constants or were not needed.
    rules: tuple[str, ...]  # All that had a part in it, in order.


def printable(text: object) -> str:
    """With line breaks and escape sequences spelt out, so that a name from a model stays text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _EXAMPLES} more" if len(names) > _EXAMPLES else ""
    return ", ".join(map(repr, names[:_EXAMPLES])) + more


def needs_only_sizes(blockers: Sequence[Blocker]) -> bool:
    return bool(blockers) and blockers[0].limit == FREE_SIZES and bool(blockers[0].detail)


@dataclass(frozen=True)
class CheckReport:
    """True if the model fits as it is."""

    target: str
    evidence: str  # "ran" if the target rests on runs of the real backend.
    fits: bool
    mendable: bool  # Whether `rewrite` can make it fit.
    blockers: tuple[Blocker, ...]
    notices: tuple[str, ...]
    on_cpu: tuple[Blocker, ...] = ()  # For a model that fits: the nodes that work, but not on the NPU.
    share_on_npu: float | None = None  # Of its work. None for a target that leaves nothing to the CPU.
    integer_operators: int | None = None  # None unless the model or the target is quantized.
    float_operators: int | None = None
    changes: tuple[Change, ...] = ()  # Those that `rewrite` would make.
    next_command: str = ""  # For a model that does not fit: the command that gets furthest.

    def __bool__(self) -> bool:
        return self.fits


@dataclass(frozen=True)
class OutputAgreement:
    name: str
    agrees: bool
    error: float  # The largest absolute difference.
    relative_error: float  # The largest difference as a share of its own channel's values.
    depends_on_input: bool
    problem: str = ""
    share_differing: float = 1.0  # Of its elements.
    cosine: float | None = None  # The least of any run. None for an output that is not made of numbers.
    top1: float | None = None  # The share of its rows, along the last axis, whose largest element is at the same place.


@dataclass(frozen=True)
class Fault:
    """The first node that a backend gets wrong."""

    node: str  # Its name, or that of its output if it has none.
    op: str
    output: str
    error: float | None  # None where the backend fails, or gives another shape.
    problem: str
    neighbours: tuple[str, ...]  # The nodes before it without which it is right.


@dataclass(frozen=True)
class Verification:
    """True if every output agrees."""

    agrees: bool
    outputs: tuple[OutputAgreement, ...]
    inputs: str  # Where they came from.
    notices: tuple[str, ...] = ()
    backend: str | None = None  # With its version, where the model ran on an installation of the user's.
    fault: Fault | None = None

    def __bool__(self) -> bool:
        return self.agrees


@dataclass(frozen=True)
class LearntLimit:
    name: str
    effect: str  # "silently wrong", "refused" or "left to the CPU"
    reason: str
    witness: str  # A model that shows it, in ONNX's text syntax.


@dataclass(frozen=True)
class ProbeReport:
    profile: str  # The TOML text.
    opsets: tuple[int, int]  # The oldest and the newest.
    accepted: tuple[str, ...]
    refused: dict[str, str]  # With what the backend said of each operator.
    models: int
    resumed: int  # How many of those an earlier probe had already tried.
    notices: tuple[str, ...]
    # The rest comes only from a runner.
    backend: str | None = None
    precision: str | None = None  # "float32", "float16" or "8 bits"
    limits: tuple[LearntLimit, ...] = ()  # Those that this probe added.
    networks: int = 0  # The random networks that were rewritten and run.
    declined: int = 0  # Those that could not be made to fit.
    streak: int = 0  # How many of those run came out right in a row, at the end.


@dataclass(frozen=True)
class RewriteReport:
    target: str | None
    evidence: str | None  # "ran" if the target rests on runs of the real backend.
    changed: bool
    nodes: tuple[int, int]  # Before and after.
    weight_bytes: tuple[int, int]
    arithmetic: tuple[int, int] | None  # Operations in one run. None if sizes are free, or nothing was lowered.
    opset: tuple[int | None, int | None]
    applied: dict[str, int]  # How often each rule and pass fired.
    exactness: str  # The weakest class among them.
    notices: tuple[str, ...]
    verification: Verification | None
    learnt: tuple[LearntLimit, ...] = ()  # With `on`: the limits that this model ran into.
    on_cpu: tuple[Blocker, ...] = ()  # The result's nodes that work, but not on the NPU.
    share_on_npu: float | None = None  # Of the result's work. None for a target that leaves nothing to the CPU.
    integer_operators: tuple[int, int] | None = None  # Before and after. None unless the model is quantized.
    float_operators: tuple[int, int] | None = None
    changes: tuple[Change, ...] = ()
    mended: tuple[Blocker, ...] = ()  # What was in the way. It is looked for only when a page is asked for.


@dataclass(frozen=True)
class TensorSummary:
    name: str
    type: str
    shape: tuple[int | str, ...] | None  # A free dimension is its name, or "?".


@dataclass(frozen=True)
class ModelSummary:
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    weights_listed_as_inputs: int
    ir_version: int
    opsets: dict[str, int]
    producer: str
    operators: dict[str, int]
    weight_bytes: int


def names_a_core(role: str) -> bool:
    return role.startswith("core")


@dataclass(frozen=True)
class PartSummary:
    role: str  # "pre", "core" or "post". With several cores: "core1", "between1", "core2" and so on.
    file: str
    nodes: int
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    sources: dict[str, str]  # For each input: the role of the part that gives it, or "input".

    @property
    def is_core(self) -> bool:
        return names_a_core(self.role)


@dataclass(frozen=True)
class SplitReport:
    target: str | None
    parts: tuple[PartSummary, ...]
    outputs: tuple[str, ...]  # The original's, in order.
    share_in_core: float  # Of the arithmetic.
    causes: tuple[Blocker, ...]  # What had to stay outside the core.
    notices: tuple[str, ...]
    verification: Verification | None
    changes: tuple[Change, ...] = ()
    shares: dict[str, float] = field(default_factory=dict)  # By role: of the arithmetic.
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By role: the source's nodes that each part holds.


@dataclass(frozen=True)
class Explanation:
    """Whether a rule applies at a node and, if not, why."""

    node: str
    op: str
    applies: bool
    reason: str

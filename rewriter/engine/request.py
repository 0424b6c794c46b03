"""What a caller asks of the engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from ..ir.model import FixedInputs
from ..language.rewriting import Exactness, Rule, Step
from ..protos.schemas import operator_names
from ..targets.target import Target
from .job import Observer
from .retyping import Retyping

# Gives the least and the largest element of those tensors of a model, on the user's own inputs.
Calibrate: TypeAlias = Callable[[onnx.ModelProto, Sequence[str]], Mapping[str, tuple[float, float]]]

ANY_BACKEND = Target("its own opset", "Whatever can be written down", known_operators=frozenset(operator_names()))


@dataclass(frozen=True)
class Request:
    target: Target | None = None
    fixed: FixedInputs = field(default_factory=FixedInputs)
    opset: int | None = None
    rules: Sequence[Step] = ()  # The user's own rules and passes.
    disabled: frozenset[str] = frozenset()
    weakest: Exactness = Exactness.ROUNDING
    observe: Observer = lambda *_: None
    target_source: str = ""  # As the user named it.
    options: Sequence[str] = ()  # The other words with which a command asks the same.
    notices: Sequence[str] = ()  # On what followed from them.
    backend_steps: Sequence[Step] = ()  # Those that the target's backend brings.
    calibrate: Calibrate | None = None  # For the scales of new tensors in a quantized model.
    min_cosine: float | None = None  # These two are what verification asks, in place of its default.
    tolerance: float | None = None
    gives_up: bool = False  # Whether an attempt that is lost may end without finding all blockers.

    def allows(self, step: Step | Retyping) -> bool:
        return step.exactness <= self.weakest and step.name not in self.disabled

    @property
    def steps(self) -> list[Step]:
        return list(dict.fromkeys([*self.rules, *self.backend_steps]))

    def is_staged(self, step: Step) -> bool:
        """Whether it waits for its stage, as built-in rules do. The others run first, wherever they match."""
        is_lowering = isinstance(step, Rule) and step.is_lowering and self.target is not None
        return is_lowering or (isinstance(step, Rule) and step in self.backend_steps)

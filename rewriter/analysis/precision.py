"""What a backend computes floats in, whatever type the model gives them."""

import math
from enum import StrEnum

from .value_ranges import LARGEST_EXACT_INTEGER


class Precision(StrEnum):
    FLOAT32 = "float32"  # Or a wider type, where the model has one.
    FLOAT16 = "float16"
    EIGHT_BITS = "8 bits"  # The compiler quantizes each tensor, by a range that it finds on sample inputs.

    @property
    def is_narrow(self) -> bool:
        return self is not Precision.FLOAT32

    @property
    def largest(self) -> float:
        """The largest number that a rule may bring. In 8 bits, a larger one would leave no step for ordinary ones."""
        return {Precision.FLOAT16: 65504.0, Precision.EIGHT_BITS: 256.0}.get(self, math.inf)

    @property
    def exact_integers(self) -> int:
        """How far it counts. Steps of 8 bits are sure to meet only the ends of a range, such as 0 and 1."""
        return {Precision.FLOAT16: 2048, Precision.EIGHT_BITS: 1}.get(self, LARGEST_EXACT_INTEGER)

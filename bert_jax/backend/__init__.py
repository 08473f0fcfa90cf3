"""How the models are made fast. Nothing here changes a result by more than rounding."""

from dataclasses import dataclass
from typing import Any, Literal

Params = dict[str, Any]
Precision = Literal["float32", "bfloat16"]
AttentionKernel = Literal["xla", "cudnn"]


@dataclass(frozen=True)
class Backend:
    """A field of every module. The default is the plain float32 program, which runs anywhere."""

    precision: Precision = "float32"  # of matmuls' operands
    cpu: bool = False  # takes the forms that XLA compiles well for a CPU
    attention: AttentionKernel = "xla"
    remat: bool = False  # keeps only each block's input for the gradient
    pieces: tuple[Any, ...] = ()  # a user's own, as loaded: after an edit, no earlier compilation serves

    @property
    def activation_type(self) -> Precision:
        """In which the blocks store their results. On a CPU, each rounding would be another pass."""
        return "float32" if self.cpu else self.precision

"""The CPU's GRU and attention, compiled by Numba, which only the modules of this package import."""

import functools
import warnings
from contextvars import ContextVar

import torch
from torch import Tensor

HALVED_FROM = 96  # the size of a GRU from which bfloat16 products outweigh the conversions

threads = ContextVar("kernel threads", default=1)


def can_take(tensor: Tensor, halved: bool = False) -> bool:
    """Anything else goes through stock PyTorch operations."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and _compile(halved)


@functools.cache
def _compile(halved: bool) -> bool:
    """Tries every kernel now, since a backward pass is too late to fall back."""

    def zeros(*shapes: tuple[int, ...]) -> list[Tensor]:
        return [torch.zeros(shape, dtype=torch.float32, device="cpu", requires_grad=True) for shape in shapes]

    try:
        from fedsim.models.kernels.attention import Attention
        from fedsim.models.kernels.gru import Recurrence

        size = HALVED_FROM if halved else 1
        with torch.inference_mode(False), torch.enable_grad():
            of_gru = zeros((1, 1, 1, 1), *[(1, 3 * size, width) for width in (1, size, 1, 1)])
            of_attention = zeros((1, 1, 1), (1, 1, 1, 1), (1, 1, 1), (1, 1, 1), (1, 1), ())
            for result in Recurrence.apply(halved, *of_gru), Attention.apply(*of_attention)[0]:  # type: ignore[no-untyped-call]
                result.backward(torch.zeros_like(result))
    except Exception as error:  # Numba and LLVM raise many kinds
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(
            f"The CPU kernels did not compile ({cause}). Stock PyTorch is used, which is slower and rounds "
            "differently. Reinstall numba to get them back.",
            stacklevel=1,
        )
        return False
    return True

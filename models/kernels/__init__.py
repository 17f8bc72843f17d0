"""The CPU's GRU and attention, compiled by Numba, which only the modules of this package import."""

from contextvars import ContextVar

import torch
from torch import Tensor

threads = ContextVar("kernel threads", default=1)


def can_take(tensor: Tensor) -> bool:
    """Anything else goes through stock PyTorch operations."""
    return tensor.is_cpu and tensor.dtype == torch.float32

"""Where training runs, and the settings that make its results repeat bit for bit."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import joblib
import torch
from threadpoolctl import threadpool_limits

from fedsim.core.errors import FedsimError
from fedsim.models import kernels


def choose_device(wanted: str, gpus: float | None = None) -> str:
    """`gpus` is a cluster's count; by default this machine is asked."""
    if wanted not in ("auto", "cpu", "cuda"):
        raise FedsimError(f"--device {wanted}: use auto, cpu or cuda.")
    if wanted == "cpu":
        return wanted
    available = torch.cuda.is_available() if gpus is None else gpus > 0
    if wanted == "cuda" and not available:
        cause = (
            "no GPU was found"
            if torch.version.cuda or gpus is not None
            else "this PyTorch has no GPU support"
        )
        raise FedsimError(f"--device cuda: {cause}. Use --device cpu, or a GPU with a CUDA build of PyTorch.")
    return "cuda" if available else "cpu"


def _reuse_freed_memory() -> None:
    """By default glibc returns a step's tensors to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        library = ctypes.CDLL(None)
        library.mallopt(mmap_threshold, 32 * 2**20)
        library.mallopt(trim_threshold, 512 * 2**20)


@contextmanager
def repeatable(device: str, cores: int | None = 1) -> Iterator[None]:
    """One thread for the libraries, whose sums depend on how they are divided.

    The kernels' sums do not, so they use `cores`, or with None, all there are.
    """
    _reuse_freed_memory()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        stack.callback(kernels.threads.reset, kernels.threads.set(cores or joblib.cpu_count()))
        if device == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
            stack.callback(torch.cuda.empty_cache)
            stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
            torch.use_deterministic_algorithms(True, warn_only=True)
            # By default, cuDNN's recurrent layers round their inputs to ten bits.
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
        yield

"""Attention over features at every step (eq. 9), with the gradient written out.

Alpha is by far PRISM's largest tensor. Autograd would make several more of its size, and would choose
matrix products that end in the short feature size, which BLAS computes at half the speed.
"""

import math
from typing import Any

import torch
from torch import Tensor

# Guards against overflow at a tenth of the cost of subtracting each maximum. Trained scores stay far below.
_LARGEST_EXPONENT = 100


def _samples_first(tensor: Tensor) -> Tensor:
    # torch copies a plain 2-D transpose much faster than a permutation.
    return tensor.reshape(-1, tensor.shape[-1]).T.contiguous().view(-1, *tensor.shape[:-1])


def _samples_last(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), -1).T.contiguous().view(*tensor.shape[1:], -1)


def _softmax(query: Tensor, keys: Tensor) -> Tensor:
    """In base 2, whose exponential is the cheaper one."""
    alpha = (keys.flatten(1, 2) @ (query / math.log(2))).view(*keys.shape[:3], -1)
    alpha.clamp_(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp2_()
    return alpha.mul_(alpha.sum(2, keepdim=True).reciprocal_())


@torch.no_grad()
def attention_weights(query: Tensor, keys: Tensor) -> Tensor:
    """Alpha as [sample, step, key feature, query feature], for the arguments of `attend`."""
    return _softmax(query, _samples_first(keys))


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = _samples_first(keys), _samples_first(values)
        alpha = _softmax(query, keys)
        ctx.save_for_backward(query, keys, values, alpha)
        return _samples_last(values.mT @ alpha).transpose(1, 2), _samples_last(alpha.mean(3))

    @staticmethod
    def backward(ctx: Any, by_attended: Tensor, by_received: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, keys, values, alpha = ctx.saved_tensors
        samples, steps, features, size = keys.shape
        by_attended = _samples_first(by_attended.transpose(1, 2))
        by_values = _samples_last(by_attended @ alpha.mT).transpose(1, 2)
        by_scores = (values @ by_attended).add_(_samples_first(by_received / features)[..., None]).mul_(alpha)
        by_scores = by_scores.addcmul_(alpha, by_scores.sum(2, keepdim=True), value=-1).flatten(1, 2)
        by_keys = _samples_last(query @ by_scores.mT).view(size, steps, features, samples).permute(1, 2, 0, 3)
        return keys.flatten(1, 2).mT @ by_scores, by_keys, by_values


def attend(query: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The attended values, and the attention that each feature receives, averaged over the queries (eq. 12).

    `query` is [sample, size, feature]. The keys, the values and the first result are
    [step, feature, size, sample], and the second result is [step, feature, sample].
    """
    results: tuple[Tensor, Tensor] = _Attend.apply(query, keys, values)  # type: ignore[no-untyped-call]
    return results

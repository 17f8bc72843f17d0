"""A site's part of a sum travels as one vector."""

import math
from collections.abc import Mapping
from typing import cast

import numpy as np

from fedsim.core.arrays import Array, Arrays
from fedsim.protocol.messages import Form

SUMMAND = "summand"


def as_vector(arrays: Arrays) -> Array:
    return np.concatenate([arrays[name] for name in sorted(arrays)], axis=None, dtype=np.float64)


def _size(form: Form) -> int:
    return math.prod(cast(tuple[int, ...], form.shape))


def vector_length(forms: Mapping[str, Form]) -> int:
    return sum(map(_size, forms.values()))


def from_vector(vector: Array, forms: Mapping[str, Form]) -> Arrays:
    names = sorted(forms)
    pieces = np.split(vector, np.cumsum([_size(forms[name]) for name in names])[:-1])
    shapes = [cast(tuple[int, ...], forms[name].shape) for name in names]
    return {name: piece.reshape(shape) for name, piece, shape in zip(names, pieces, shapes, strict=True)}

"""Checks on what sites send. Nothing that fails them reaches the global model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from fedsim.core.arrays import Array, Arrays
from fedsim.core.errors import FedsimError
from fedsim.core.settings import Settings
from fedsim.protocol.messages import Packet

Fields = TypeVar("Fields", bound=Settings)


class BadReply(FedsimError):
    """A site failed, or sent something unusable. The arm stops, since going on would change its results."""


@dataclass(frozen=True)
class Form:
    """An array's type and shape, with None for a length that may vary."""

    dtype: np.dtype[np.generic] | type[np.generic]
    shape: tuple[int | None, ...]

    def fits(self, array: Array) -> bool:
        lengths = zip(array.shape, self.shape, strict=False)
        same_shape = array.ndim == len(self.shape) and all(
            wanted in (found, None) for found, wanted in lengths
        )
        return same_shape and array.dtype == self.dtype


def forms_of(arrays: Arrays) -> dict[str, Form]:
    return {name: Form(array.dtype, array.shape) for name, array in arrays.items()}


@dataclass(frozen=True)
class Reply:
    site: str
    occasion: str
    packet: Packet

    def refuse(self, problem: str, fix: str = "Check that it runs the same fedsim version") -> BadReply:
        return BadReply(f"site {self.site} sent {problem} ({self.occasion}). {fix}.")

    def fields(self, kind: type[Fields]) -> Fields:
        try:
            return kind.model_validate(self.packet.fields)
        except ValidationError:
            raise self.refuse("a malformed reply") from None

    def arrays(self, forms: Mapping[str, Form]) -> Arrays:
        arrays = self.packet.arrays
        if arrays.keys() != forms.keys():
            raise self.refuse("other arrays than were asked for")
        for name, form in forms.items():
            if not form.fits(arrays[name]):
                raise self.refuse(f"{name} in the wrong shape or type")
            if not np.isfinite(arrays[name]).all():
                raise self.refuse(f"NaN or infinite values in {name}", "Lower the model's learning_rate")
        return arrays

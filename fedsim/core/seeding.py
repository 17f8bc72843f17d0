"""Randomness that follows from names alone, so that it is the same in any process and in any order."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed for one purpose, such as (seed, site, period, round)."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


def uniform_by_key(keys: Iterable[str], *purpose: int | str) -> NDArray[np.float64]:
    """A draw from [0, 1) for each key, whatever other keys there are."""
    salt = derive_seed(*purpose).to_bytes(8, "big")
    digests = b"".join(hashlib.blake2b(key.encode(), digest_size=8, salt=salt).digest() for key in keys)
    return np.asarray((np.frombuffer(digests, ">u8") >> 11) / 2**53, np.float64)

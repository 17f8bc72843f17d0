"""How a site's part of a sum travels: as fixed-point integers, under masks that cancel in the total.

Each pair of sites derives a key from their X25519 secret and the request. One adds its ChaCha20 stream and
the other subtracts it, modulo 2^64. Under a quorum each site adds a stream of its own as well, and gives up
that key only once the coordinator has said who is in the total. So a reply that comes too late stays noise.
"""

import functools
import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedsim.core.arrays import Array, Arrays
from fedsim.protocol.messages import Form

SUMMAND = "summand"
KEY_BYTES = 32
# By type, the power of two that each of a number's words counts. Weights take one word; statistics in their
# own units take four, which leave 13 bits each for carries.
_PLACES = {"int64": (0,), "float32": (-36,), "float64": (70, 20, -30, -80)}
MOST_SITES = 2**13


def encode(arrays: Arrays, sites: int) -> Array:
    """One vector of words. Raises FloatingPointError for a value that the total could not hold."""
    by_kind: dict[str, list[Array]] = {kind: [] for kind in _PLACES}
    for name in sorted(arrays):
        by_kind[_kind(arrays[name].dtype)].append(arrays[name])
    words = [np.zeros(0)]
    for kind, places in _PLACES.items():
        if by_kind[kind]:
            rest = np.concatenate(by_kind[kind], axis=None, dtype=np.float64)
            for place in places:
                words.append(np.rint(rest * 2.0**-place))
                if place != places[-1]:
                    rest -= words[-1] * 2.0**place
    vector = np.concatenate(words)
    if not np.abs(vector).max(initial=0) < 2**63 / max(sites, 2):
        raise FloatingPointError("a sum is too large, or not a number")
    return vector.astype(np.int64).view(np.uint64)


def decode(total: Array, forms: Mapping[str, Form]) -> Arrays:
    """Integers as they were, and all other numbers in double precision."""
    arrays: Arrays = {}
    words: Array = total.view(np.int64)
    for kind, places in _PLACES.items():
        shapes = {
            name: _shape(forms[name]) for name in sorted(forms) if _kind(np.dtype(forms[name].dtype)) == kind
        }
        ends = np.cumsum([0, *map(math.prod, shapes.values())])
        own, words = np.split(words, [len(places) * ends[-1]])
        if kind != "int64":
            own = (own.reshape(len(places), -1) * 2.0 ** np.array(places)[:, None]).sum(axis=0)
        for (name, shape), start, end in zip(shapes.items(), ends, ends[1:], strict=False):
            arrays[name] = own[start:end].reshape(shape)
    return arrays


def word_count(forms: Mapping[str, Form]) -> int:
    return sum(math.prod(_shape(form)) * len(_PLACES[_kind(np.dtype(form.dtype))]) for form in forms.values())


@functools.cache
def _kind(dtype: np.dtype[Any]) -> str:
    return dtype.name if dtype.kind == "f" else "int64"


def _shape(form: Form) -> tuple[int, ...]:
    return cast(tuple[int, ...], form.shape)


def request_digest(action: str, request: bytes) -> bytes:
    """A request names its arm, seed, period, round and sites, so no two sums share a mask."""
    return hashlib.sha256(action.encode() + b"\0" + request).digest()


def stream(key: bytes, words: int) -> Array:
    cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), None)  # each key makes one stream, so no nonce
    return np.frombuffer(cipher.encryptor().update(bytes(8 * words)), "<u8")


def pair_masks(site: str, keys: Mapping[str, bytes], words: int) -> Array:
    """What `site` adds for the peers in `keys`."""
    total = np.zeros(words, np.uint64)
    for peer, key in keys.items():
        (np.add if site < peer else np.subtract)(total, stream(key, words), out=total)
    return total


class MaskKeys:
    """A site's keys for one study."""

    def __init__(self, study: str, own: X25519PrivateKey, roster: Mapping[str, X25519PublicKey]) -> None:
        self._study, self._own = study.encode(), own.private_bytes_raw()
        self._shared = {site: own.exchange(key) for site, key in roster.items()}

    def with_peers(self, peers: Iterable[str], request: bytes) -> dict[str, bytes]:
        return {peer: self._derive(self._shared[peer], b"pair", request) for peer in peers}

    def own(self, request: bytes) -> bytes:
        return self._derive(self._own, b"own", request)

    def _derive(self, secret: bytes, purpose: bytes, request: bytes) -> bytes:
        return HKDF(hashes.SHA256(), KEY_BYTES, self._study, b"fedsim mask " + purpose + request).derive(
            secret
        )

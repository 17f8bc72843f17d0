"""Where the coordinator is reached."""

import ipaddress
import re
from dataclasses import dataclass

from fedsim.core.errors import FedsimError


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, place: object) -> "Address":
        parts = re.fullmatch(
            r"(?:\[([0-9a-f:]+)\]|([a-z0-9][a-z0-9._-]*)):([0-9]{1,5})", text.strip().lower()
        )
        if parts is None or not 0 < int(parts[3]) < 2**16:
            raise FedsimError(
                f"{place}: {text!r:.100} is not HOST:PORT. Write it as in coordinator.example.org:8443."
            )
        return cls(parts[1] or parts[2], int(parts[3]))

    @property
    def is_wildcard(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_unspecified
        except ValueError:
            return False

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

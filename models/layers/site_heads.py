"""Per-hospital last layers, stored among the shared weights. A site without one uses their average."""

from fedsim.core.arrays import Arrays, under_prefix, with_prefix

_PREFIX = "heads"
_HEAD_ENDINGS = ("output.weight", "output.bias")


def _site_prefix(site: str) -> str:
    return f"{_PREFIX}/{site.encode().hex()}"  # a name may hold slashes


def head_of(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if name.endswith(_HEAD_ENDINGS)}


def as_site_head(site: str, head: Arrays) -> Arrays:
    return with_prefix(_site_prefix(site), head)


def is_site_head(name: str) -> bool:
    return name.startswith(f"{_PREFIX}/")


def for_site(weights: Arrays, site: str | None) -> Arrays:
    shared = {name: array for name, array in weights.items() if not is_site_head(name)}
    return shared if site is None else shared | under_prefix(_site_prefix(site), weights)


def sites_with_heads(weights: Arrays) -> list[str]:
    return sorted({bytes.fromhex(name.split("/")[1]).decode() for name in weights if is_site_head(name)})

"""The Flower ClientApp. A node's config is a `NodeConfig`."""

import functools
from dataclasses import dataclass
from pathlib import Path

from fedsim.clients.records import shared_model
from fedsim.clients.release import Hospital, Release, forget_requests
from fedsim.clients.site import Site
from fedsim.data.cohort import open_cohort
from fedsim.protocol.flower import ClientApp, Context, Message
from fedsim.protocol.messages import Action

app = ClientApp()

_open_cohort = functools.cache(open_cohort)


@dataclass(frozen=True)
class NodeConfig:
    site: str
    cohort: str
    state: str
    device: str
    hospital: Hospital | None = None  # a real one's terms. Its config never leaves its process.

    @property
    def release(self) -> Release:
        return Release(self.site, self.hospital)


@functools.cache
def open_site(node: NodeConfig) -> Site:
    cohort = _open_cohort(Path(node.cohort))
    return Site(node.site, cohort, Path(node.state), node.device, deployed=node.hospital is not None)


def close_sites() -> None:
    """Frees the memory that this process's sites hold."""
    open_site.cache_clear()
    _open_cohort.cache_clear()
    shared_model.cache_clear()
    forget_requests()


def _answer(message: Message, context: Context) -> Message:
    node = NodeConfig(**context.node_config)  # type: ignore[arg-type]
    return node.release.answer(message, lambda *query: open_site(node).answer(*query))


for _action in Action:
    _category, _name = _action.split(".")
    getattr(app, _category)(_name)(_answer)

"""The Flower ClientApp. A node's config is a `NodeConfig`."""

import functools
from dataclasses import dataclass
from pathlib import Path

from fedsim.clients.audit import Audit
from fedsim.clients.records import shared_model
from fedsim.clients.release import Release, forget_requests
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
    # A real hospital's alone:
    min_cell: int = 1
    audit: str = ""  # the folder of its log
    study: str = ""

    @property
    def release(self) -> Release:
        return Release(self.site, self.min_cell, Audit(Path(self.audit), self.study) if self.audit else None)


@functools.cache
def _open_site(node: NodeConfig) -> Site:
    return Site(node.site, _open_cohort(Path(node.cohort)), Path(node.state), node.device, bool(node.audit))


def close_sites() -> None:
    """Frees the memory that this process's sites hold."""
    _open_site.cache_clear()
    _open_cohort.cache_clear()
    shared_model.cache_clear()
    forget_requests()


def _answer(message: Message, context: Context) -> Message:
    node = NodeConfig(**context.node_config)  # type: ignore[arg-type]
    return node.release.answer(message, lambda *query: _open_site(node).answer(*query))


for _action in Action:
    _category, _name = _action.split(".")
    getattr(app, _category)(_name)(_answer)

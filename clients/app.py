"""The Flower ClientApp. A node's config holds the arguments of `_open_site`.

A real hospital's also holds its own `min_cell`, which no task can lower.
"""

import functools
import logging
from pathlib import Path

import torch

from fedsim.clients.site import Site
from fedsim.clients.workbench import shared_model
from fedsim.core.arrays import Arrays
from fedsim.data.cohort import open_cohort
from fedsim.protocol.flower import ClientApp, Context, Error, Message, packed_content, to_content
from fedsim.protocol.messages import Action, Fault, Packet, SiteFault, Task

log = logging.getLogger(__name__)
app = ClientApp()

_open_cohort = functools.cache(open_cohort)


@functools.cache
def _open_site(site: str, cohort: str, state: str, device: str, min_cell: int | None = None) -> Site:
    return Site(site, _open_cohort(Path(cohort)), Path(state), device, deployed=min_cell is not None)


@functools.lru_cache(maxsize=1)
def _read_request(packed: bytes) -> tuple[Task, Arrays]:
    """The simulated sites of a process all get the same request."""
    request = Packet.from_bytes(packed)
    return Task.model_validate(request.fields), request.arrays


def close_sites() -> None:
    """Frees the memory that this process's sites hold."""
    _open_site.cache_clear()
    _open_cohort.cache_clear()
    shared_model.cache_clear()
    _read_request.cache_clear()


def _fault(error: Exception) -> Fault:
    if isinstance(error, SiteFault):
        return error.fault
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return Fault.OUT_OF_MEMORY
    return Fault.DIVERGED if isinstance(error, FloatingPointError) else Fault.UNEXPECTED


def _answer(message: Message, context: Context) -> Message:
    try:
        task, weights = _read_request(packed_content(message.content))
        site = _open_site(**context.node_config)
        min_cell = max(task.min_cell, int(context.node_config.get("min_cell", 1)))
        task = task.model_copy(update={"min_cell": min_cell})
        reply = site.answer(Action(message.metadata.message_type), task, weights)
        return Message(to_content(reply), reply_to=message)
    except Exception as error:
        # Left to itself, Flower would send the exception's text to the server.
        log.exception(
            "Site %s could not answer %s", context.node_config.get("site"), message.metadata.message_type
        )
        return Message(Error(int(_fault(error))), reply_to=message)


for _action in Action:
    _category, _name = _action.split(".")
    getattr(app, _category)(_name)(_answer)

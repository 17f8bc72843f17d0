"""Everything that a scenario can name. Each entry is a settings class, imported only when it is used."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass

from fedsim.models.catalog import MODEL_SETTINGS
from fedsim.models.settings import Settings, find_spelling, not_one_of


@dataclass(frozen=True)
class Registry:
    kind: str
    entries: Mapping[str, str]

    def spell(self, name: object) -> str:
        """The registered spelling of a name as a user typed it."""
        found = find_spelling(name, self.entries)
        if found is None:
            raise ValueError(not_one_of(self.kind, name, self.entries))
        return found

    def load(self, name: str) -> type[Settings]:
        settings: type[Settings] = pkgutil.resolve_name(self.entries[self.spell(name)])
        return settings


SOURCES = Registry(
    "source",
    {
        "challenge2012": "fedsim.data.sources.challenge2012:Challenge2012",
        "mimic3": "fedsim.data.sources.mimic3:Mimic3",
    },
)

MODELS = Registry("model", MODEL_SETTINGS)

MEMORIES = Registry(
    "memory",
    {
        "buffer": "fedsim.clients.memories.buffer:Buffer",
        "cumulative": "fedsim.clients.memories.plain:Cumulative",
        "finetune": "fedsim.clients.memories.plain:Finetune",
        "frozen": "fedsim.clients.memories.plain:Frozen",
        "replay": "fedsim.clients.memories.replay:Replay",
        "retrain": "fedsim.clients.memories.plain:Retrain",
    },
)

STRATEGIES = Registry(
    "strategy",
    {
        "fedavg": "fedsim.server.strategies.fedavg:FedAvg",
    },
)

"""Everything that a scenario can name. Each entry is a settings class, imported only when it is used."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from fedsim.core.settings import Settings, find_spelling, not_one_of
from fedsim.models.settings import ModelSettings

_IMPORT_PATHS_ALLOWED = ContextVar("import paths allowed", default=False)


@contextmanager
def allowing_import_paths(*folders: Path) -> Iterator[None]:
    """Lets a model be named as `module:Class`, with the module installed or in one of `folders`.

    Importing runs code, so this is for the user's own scenarios and models, never for a message.
    """
    added = [str(folder) for folder in folders if str(folder) not in sys.path]
    sys.path.extend(added)  # last, so that a user's file shadows no library
    token = _IMPORT_PATHS_ALLOWED.set(True)
    try:
        yield
    finally:
        _IMPORT_PATHS_ALLOWED.reset(token)
        for folder in added:
            sys.path.remove(folder)


def is_import_path(name: object) -> bool:
    return isinstance(name, str) and ":" in name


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


class ModelRegistry(Registry):
    def spell(self, name: object) -> str:
        if not is_import_path(name):
            return super().spell(name)
        if not _IMPORT_PATHS_ALLOWED.get():
            raise ValueError(
                f"a model by import path ({name}) runs only in simulation. Use a built-in model."
            )
        return str(name)

    def load(self, name: str) -> type[Settings]:
        if not is_import_path(name):
            return super().load(name)
        path = self.spell(name)
        try:
            settings = pkgutil.resolve_name(path)
        except Exception as error:  # the user's module may raise anything
            raise ValueError(
                f"{name} cannot be imported ({type(error).__name__}: {error}). "
                "Put its module beside the scenario or in the working folder, or install it."
            ) from None
        if not (isinstance(settings, type) and issubclass(settings, ModelSettings)):
            raise ValueError(f"{name} is not a settings class. Name a subclass of NeuralSettings.")
        return settings


SOURCES = Registry(
    "source",
    {
        "challenge2012": "fedsim.data.sources.challenge2012:Challenge2012",
        "challenge2019": "fedsim.data.sources.challenge2019:Challenge2019",
        "eicu": "fedsim.data.sources.eicu:Eicu",
        "ist": "fedsim.data.sources.ist:Ist",
        "meds": "fedsim.data.sources.meds:Meds",
        "mimic3": "fedsim.data.sources.mimic3:Mimic3",
        "mimic4": "fedsim.data.sources.mimic4:Mimic4",
        "tables": "fedsim.data.sources.own_tables:OwnTables",
    },
)

MODELS = ModelRegistry(
    "model",
    {
        "adacare": "fedsim.models.baselines.settings:AdaCareSettings",
        "concare": "fedsim.models.baselines.settings:ConCareSettings",
        "grasp": "fedsim.models.baselines.settings:GraspSettings",
        "gru-d": "fedsim.models.baselines.settings:GruDSettings",
        "hrp-og": "fedsim.models.hrpog.settings:HrpOgSettings",
        "hrp-og-prism": "fedsim.models.hrpog.settings:HrpOgPrismSettings",
        "knn-lightgbm": "fedsim.models.baselines.settings:KnnLightgbmSettings",
        "knn-svm": "fedsim.models.baselines.settings:KnnSvmSettings",
        "last-diagnosis": "fedsim.models.baselines.settings:LastDiagnosisSettings",
        "lightgbm": "fedsim.models.baselines.settings:BoostingSettings",
        "logistic": "fedsim.models.baselines.settings:LogisticSettings",
        "lstm": "fedsim.models.baselines.settings:LstmSettings",
        "mice-lstm": "fedsim.models.baselines.settings:MiceLstmSettings",
        "prism": "fedsim.models.prism.settings:PrismSettings",
        "retain": "fedsim.models.baselines.settings:RetainSettings",
    },
)

MEMORIES = Registry(
    "memory",
    {
        "buffer": "fedsim.study.memories:Buffer",
        "cumulative": "fedsim.study.memories:Cumulative",
        "finetune": "fedsim.study.memories:Finetune",
        "frozen": "fedsim.study.memories:Frozen",
        "replay": "fedsim.study.memories:Replay",
        "retrain": "fedsim.study.memories:Retrain",
    },
)

STRATEGIES = Registry(
    "strategy",
    {
        "auto": "fedsim.study.strategies:Auto",
        "fedadam": "fedsim.study.strategies:FedAdam",
        "fedavg": "fedsim.study.strategies:Strategy",
        "fedavgm": "fedsim.study.strategies:FedAvgM",
        "fedprox": "fedsim.study.strategies:FedProx",
        "fedyogi": "fedsim.study.strategies:FedYogi",
        "median": "fedsim.study.strategies:Median",
        "scaffold": "fedsim.study.strategies:Scaffold",
        "trimmed-mean": "fedsim.study.strategies:TrimmedMean",
    },
)

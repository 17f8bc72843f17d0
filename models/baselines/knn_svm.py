"""The weighted mean of the nearest neighbours' vote and the risk from an SVM with a Gaussian kernel."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC
from torch import Tensor

from fedsim.core.arrays import Array, Arrays
from fedsim.core.schema import Schema
from fedsim.models.baselines.neighbours import WithNeighbours
from fedsim.models.baselines.settings import KnnSvmSettings
from fedsim.models.batch import Batch

_FOLDS = 3


class KnnSvm(WithNeighbours):
    def __init__(self, settings: KnnSvmSettings, schema: Schema) -> None:
        super().__init__(settings, schema)
        self.cost = settings.cost

    def fit_partner(
        self, batch: Batch, labels: Tensor, validation: tuple[Batch, Tensor] | None, seed: int
    ) -> Arrays:
        records, outcomes = batch.summaries.cpu().double().numpy(), labels.cpu().numpy()
        gamma = 1 / (records.shape[1] * (records.var() or 1))
        weights, events = np.zeros(len(records)), outcomes.sum()
        intercept = np.log((events + 0.5) / (len(outcomes) - events + 0.5))
        if min(events, len(outcomes) - events) >= _FOLDS:  # otherwise the SVM's share is the outcome's rate
            machine = SVC(C=self.cost, gamma=gamma, class_weight="balanced")
            folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed % 2**32)
            # Platt scaling needs margins of samples that the SVM was not fitted to.
            margins = cross_val_predict(machine, records, outcomes, cv=folds, method="decision_function")
            scaling = LogisticRegression().fit(margins[:, None], outcomes)
            machine.fit(records, outcomes)
            weights[machine.support_] = scaling.coef_[0] * machine.dual_coef_[0]
            intercept = scaling.coef_[0] * machine.intercept_ + scaling.intercept_
        return {"weights": weights, "gamma": np.asarray(gamma), "intercept": np.asarray(intercept)}

    def partner_log_odds(self, stored: Arrays, batch: Batch, squared_distances: Array) -> Tensor:
        kernel = np.exp(-stored["gamma"] * squared_distances)
        return torch.from_numpy(kernel @ stored["weights"] + stored["intercept"])

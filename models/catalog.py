"""The models that a scenario can name, each by the import path of its settings."""

MODEL_SETTINGS = {
    "lightgbm": "fedsim.models.boosting:BoostingSettings",
    "logistic": "fedsim.models.logistic:LogisticSettings",
    "prism": "fedsim.models.prism.settings:PrismSettings",
}

"""The models that a scenario can name, each by the import path of its settings."""

MODEL_SETTINGS = {
    "adacare": "fedsim.models.baselines.settings:AdaCareSettings",
    "concare": "fedsim.models.baselines.settings:ConCareSettings",
    "grasp": "fedsim.models.baselines.settings:GraspSettings",
    "gru-d": "fedsim.models.baselines.settings:GruDSettings",
    "hrp-og": "fedsim.models.hrpog.settings:HrpOgSettings",
    "hrp-og-prism": "fedsim.models.hrpog.settings:HrpOgPrismSettings",
    "knn-lightgbm": "fedsim.models.baselines.settings:KnnLightgbmSettings",
    "knn-svm": "fedsim.models.baselines.settings:KnnSvmSettings",
    "last-diagnosis": "fedsim.models.baselines.settings:LastDiagnosisSettings",
    "lightgbm": "fedsim.models.summary_settings:BoostingSettings",
    "logistic": "fedsim.models.summary_settings:LogisticSettings",
    "lstm": "fedsim.models.baselines.settings:LstmSettings",
    "mice-lstm": "fedsim.models.baselines.settings:MiceLstmSettings",
    "prism": "fedsim.models.prism.settings:PrismSettings",
    "retain": "fedsim.models.baselines.settings:RetainSettings",
}

# In-hospital mortality on MIMIC-IV, whose three-year bands are real periods.
# It is one hospital, so its care units stand in for hospitals.
#
#   fedsim run mimic4_eras --data FOLDER   (holding hosp/ and icu/)
description: Care units learn together across MIMIC-IV's three-year bands
seeds: [0, 1, 2]
min_cell: 5

data:
  source: mimic4
  task: mortality  # or readmission, or hypertension
  sites: {by: care_unit}
  periods: {by: band}

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local: {scope: local}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  federated-logistic: {scope: federated, model: logistic}
  # Period by period.
  federated-finetune: {arrival: incremental, memory: finetune}
  federated-replay: {arrival: incremental, memory: replay}

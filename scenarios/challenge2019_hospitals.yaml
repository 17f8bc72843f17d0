# From an ICU stay's first 12 hours, whether sepsis follows. The sites are two real hospital systems.
#
#   fedsim data fetch challenge-2019 FOLDER
#   fedsim run challenge2019_hospitals --data FOLDER
description: Sepsis at two hospital systems
seeds: [0, 1, 2]
min_cell: 5

data:
  source: challenge2019
  sites: {by: hospital}  # to train on A and test on all of B, add held_out: [B]

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local: {scope: local}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  federated-logistic: {scope: federated, model: logistic}

# In-hospital mortality on PhysioNet Challenge 2012, with its four ICU types as sites.
# The data is open: https://physionet.org/content/challenge-2012/1.0.0/
#
#   fedsim run challenge2012_icus --data FOLDER   (holding set-a/, set-b/ and Outcomes-*.txt)
description: Four ICUs, all data at once
seeds: [0, 1, 2]
min_cell: 5

data:
  source: challenge2012
  test_set: b  # every other set in the folder is for training and validation
  sites: {by: icu_type}

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local: {scope: local}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  federated-logistic: {scope: federated, model: logistic}

# Death by six months in the International Stroke Trial: its real hospitals, over its six real years.
# The data is open: https://doi.org/10.7488/ds/104
#
#   fedsim run ist_hospitals --data IST_corrected.csv
description: Hundreds of real hospitals across six years
seeds: [0, 1, 2]
min_cell: 5

data:
  source: ist
  sites: {by: hospital}  # or country
  periods: {by: year}

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  federated-logistic: {scope: federated, model: logistic}
  # Year by year.
  federated-replay: {arrival: incremental, memory: replay}

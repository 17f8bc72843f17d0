# In-hospital mortality from the first 48 hours in intensive care, with data arriving year by year.
#
#   fedsim run mimic3_yearly                      on a made-up cohort; nothing to download
#   fedsim run mimic3_yearly --data MIMIC_FOLDER  on real MIMIC-III
#
# Public MIMIC-III has one hospital and no real years: care units stand in for hospitals, and the
# years are invented within its two real eras. To publish from MIMIC-III, use mimic3_eras.
description: Hospitals learn together, year by year
seeds: [0, 1, 2]  # a verdict needs several. For a quick look, --set 'seeds=[0]'
min_cell: 5  # no sum or count over fewer patients leaves a hospital

data:
  source: mimic3
  synthetic: {patients: 5400}  # about 6,000 stays; not used when --data is given
  # years_file: years.csv      # hadm_id,year, if you hold the true years
  sites: {by: care_unit}       # or {by: random, count: 8, skew: 0.3}
  periods: {by: year}

arms:
  # All years at once.
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  # Year by year. Replay rehearses generated features, so no past record is trained on again.
  federated-finetune: {scope: federated, arrival: incremental, memory: finetune}
  centralized-incremental: {scope: centralized, arrival: incremental, memory: replay}
  local: {scope: local, arrival: incremental, memory: replay}
  federated-replay: {scope: federated, arrival: incremental, memory: replay}

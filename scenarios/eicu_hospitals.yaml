# Hospital mortality on eICU, with real hospitals as sites and its two real years as periods.
#
#   fedsim data fetch eicu-demo FOLDER
#   fedsim run eicu_hospitals --data FOLDER
description: Real hospitals across two years
seeds: [0, 1, 2]
min_cell: 5

data:
  source: eicu
  min_hospital_stays: 500  # smaller hospitals form one site per region; in the demo, all do
  sites: {by: hospital}    # to test on an unseen site, add for example held_out: [West]
  periods: {by: year}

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

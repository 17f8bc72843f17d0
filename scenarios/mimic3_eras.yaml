# The study to publish from with real MIMIC-III. Its periods are the only real ones in the public
# release: the CareVue era (2001-2008), then the MetaVision era (2008-2012).
#
#   fedsim run mimic3_eras --data MIMIC_FOLDER
description: Care units learn together across MIMIC-III's two real eras
seeds: [0, 1, 2, 3, 4]
min_cell: 5

data:
  source: mimic3
  sites: {by: care_unit}
  periods: {by: era, order: [CareVue, MetaVision]}

training:
  rounds: 60               # all at once: at most; the best round on validation patients is kept
  patience: 10
  first_period_rounds: 20  # incremental: fixed numbers
  period_rounds: 15

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local: {scope: local}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  # One arm per memory.
  federated-frozen: {arrival: incremental, memory: frozen}
  federated-retrain: {arrival: incremental, memory: retrain}
  federated-finetune: {arrival: incremental, memory: finetune}
  federated-buffer: {arrival: incremental, memory: buffer}
  federated-replay: {arrival: incremental, memory: replay}
  federated-cumulative: {arrival: incremental, memory: cumulative}
  # Replay in the other scopes.
  centralized-replay: {scope: centralized, arrival: incremental, memory: replay}
  local-replay: {scope: local, arrival: incremental, memory: replay}

# Forgetting under a real shift in case mix: two hospitals meet the ICU types one after another.
# The patients are real; the hospitals and the order of arrival are simulated.
#
#   fedsim run challenge2012_sequence --data FOLDER   (holding set-a/, set-b/ and Outcomes-*.txt)
description: ICU types arriving in turn
seeds: [0, 1, 2]
min_cell: 5

data:
  source: challenge2012
  test_set: b  # every other set in the folder is for training and validation
  sites: {by: random, count: 2}
  periods: {by: icu_type, order: [medical, surgical, coronary, cardiac-surgery]}

arms:
  federated-finetune: {arrival: incremental, memory: finetune}
  federated-buffer: {arrival: incremental, memory: buffer}
  federated-replay: {arrival: incremental, memory: replay}
  federated-cumulative: {arrival: incremental, memory: cumulative}
  # The alternatives, with all data at once.
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}

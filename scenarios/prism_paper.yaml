# PRISM's Table 3 on PhysioNet Challenge 2012: the 4,000 stays of set A, pooled, split 70/10/20.
# The data is open: https://physionet.org/content/challenge-2012/1.0.0/
#
#   fedsim run prism_paper --data FOLDER   (holding set-a/ and Outcomes-a.txt)
#
# docs/papers.md sets the results beside the paper's. For the paper's grid search, add to an arm:
#   sweep: {model.learning_rate: [0.01, 0.001, 0.0001], model.hidden: [64, 128]}
# To federate an arm over the four ICU types: --arm prism --set 'sweep.scope=[federated]'
description: PRISM and its baselines, as published
seeds: [0, 1, 2]
min_cell: 5

data:
  source: challenge2012
  sets: [a]
  test_set: null
  split: {validation: 0.1, test: 0.2}

training:
  rounds: 50  # at most, of one pass each; validation patients decide when to stop
  patience: 5
  averaging: 0.8

arms:
  prism: {scope: centralized, model: {name: prism, preset: paper}}
  mice-lstm: {scope: centralized, model: mice-lstm}
  gru-d: {scope: centralized, model: gru-d}
  retain: {scope: centralized, model: retain}
  adacare: {scope: centralized, model: adacare}
  concare: {scope: centralized, model: concare}
  grasp: {scope: centralized, model: grasp}
  # Not in the paper's table.
  lstm: {scope: centralized, model: lstm}
  logistic: {scope: centralized, model: logistic}
  lightgbm: {scope: centralized, model: lightgbm}

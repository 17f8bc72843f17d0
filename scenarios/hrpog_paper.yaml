# HRP-OG's experiments: hypertension in patients with several visits, in 12 yearly batches, pooled.
#
#   fedsim run hrpog_paper                      on a made-up cohort; nothing to download
#   fedsim run hrpog_paper --data MIMIC_FOLDER  on real MIMIC-III
#
# Public MIMIC-III has no real years, so they are invented within its two real eras.
# docs/papers.md says how to read the paper's tables from the results.
description: HRP-OG, its variants and its baselines, year by year
seeds: [0, 1, 2]
min_cell: 5

data:
  source: mimic3
  task: hypertension
  synthetic: {patients: 20000}  # not used when --data is given
  # years_file: years.csv       # hadm_id,year, if you hold the true years
  sites: {by: random, count: 4} # not by care unit, which would cut a history at each change of unit
  periods: {by: year}
  split: {validation: 0.2, test: 0.2}

training:
  first_period_rounds: 15  # one pass over the year's visits each; retraining starts afresh every year
  period_rounds: 6
  averaging: 0.85

models:
  lstm: {hidden: 100, layers: 2, learning_rate: 0.001}

arms:
  hrp-og: &hrp-og {model: hrp-og, scope: centralized, arrival: incremental, memory: replay}
  # The paper's variants: retrain, G- (no online updating module) and N- (no gate).
  hrp-og-retrain: &yearly {<<: *hrp-og, memory: retrain}
  hrp-og-finetune: {<<: *hrp-og, memory: finetune}
  hrp-og-no-gate: {<<: *hrp-og, memory: {name: replay, gate: false}}
  # The two halves of replay, each without the other.
  hrp-og-no-generator: {<<: *hrp-og, memory: {name: replay, replay_weight: 0}}
  hrp-og-no-distillation: {<<: *hrp-og, memory: {name: replay, distillation_weight: 0}}
  # The paper's baselines, fitted to each year alone.
  lstm: {<<: *yearly, model: lstm}
  knn-svm: {<<: *yearly, model: knn-svm}
  concare: {<<: *yearly, model: concare}
  lightgbm: {<<: *yearly, model: lightgbm}
  knn-lightgbm: {<<: *yearly, model: knn-lightgbm}
  # Not in the paper: baselines that also gain from earlier years.
  lstm-finetune: {<<: *hrp-og, model: lstm, memory: finetune}
  lightgbm-cumulative: &cumulative {<<: *hrp-og, model: lightgbm, memory: cumulative}
  # Four hospitals, the DQN on PRISM's encoder, and replay without a DQN.
  hrp-og-federated: {<<: *hrp-og, scope: federated}
  hrp-og-prism: {<<: *hrp-og, model: hrp-og-prism}
  prism: {<<: *hrp-og, model: prism}
  # With earlier diagnoses as an input, beside the rule that only repeats the last one.
  hrp-og-informed: {<<: *hrp-og, sweep: {data.earlier_diagnoses: [true]}}
  last-diagnosis: {<<: *cumulative, model: last-diagnosis, sweep: {data.earlier_diagnoses: [true]}}

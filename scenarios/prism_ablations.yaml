# PRISM's Tables 4 and 5 and Figures 2 and 3. The paper ran them on MIMIC-IV, which needs credentials;
# this runs them on the open Challenge 2012 set A. For MIMIC-IV, copy this file and use `source: mimic4`.
#
#   fedsim run prism_ablations --data FOLDER   (holding set-a/ and Outcomes-a.txt)
description: PRISM without each of its parts, and with less data
seeds: [0, 1, 2]
min_cell: 5

data:
  source: challenge2012
  sets: [a]
  test_set: null

training:
  rounds: 50
  patience: 5
  averaging: 0.85

# The paper's architecture, at a smaller size and in 4-hour steps. The default PRISM would not do:
# its extra inputs could stand in for the part that is removed.
models:
  prism: {preset: paper, max_steps: 12, hidden: 64, prototypes: 64}
  grasp: {max_steps: 12}
  mice-lstm: {max_steps: 12}
  retain: {max_steps: 12}

arms:
  prism: {scope: centralized}
  # Table 4. Its rows on feature confidence have no prototypes.
  no-prototypes: {scope: centralized, model: {prototypes: 0}}
  no-calibration: {scope: centralized, model: {calibration: false}}
  neither: {scope: centralized, model: {prototypes: 0, calibration: false}}
  rho-only: {scope: centralized, model: {prototypes: 0, gaps: false}}
  tau-only: {scope: centralized, model: {prototypes: 0, presence_rates: false}}
  # Table 5.
  measure: {scope: centralized, sweep: {model.similarity: [cosine, l1, l2]}}
  # Figure 2. The arms prism, grasp, mice-lstm and retain are its level with all the data.
  grasp: {scope: centralized, model: grasp}
  mice-lstm: {scope: centralized, model: mice-lstm}
  retain: {scope: centralized, model: retain}
  fewer:
    scope: centralized
    sweep:
      model: &compared [prism, grasp, mice-lstm, retain]
      data.training_share: [0.1, 0.3, 0.5, 0.7]
  sparser:
    scope: centralized
    sweep:
      model: *compared
      data.extra_missingness: [0.3, 0.5, 0.7, 0.9]
  # Figure 3. The arms prism and no-calibration are its level with 64 prototypes.
  cohorts:
    scope: centralized
    sweep:
      model.prototypes: [8, 32, 128]
      model.calibration: [true, false]

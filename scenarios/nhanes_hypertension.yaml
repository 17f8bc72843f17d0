# Hypertension in ten real cycles of the US survey NHANES. Copy this file to describe your own table.
# The table is nhanes_data from the R package cardioStatsUSA, saved as CSV.
#
#   fedsim run nhanes_hypertension --data FOLDER_OR_FILE
#
# Blood pressure and medication define the label, so no bp_ or other htn_ column is a feature.
# The survey weights are not used: scores describe this sample, not the US population.
description: Hypertension across ten survey cycles
seeds: [0, 1, 2]
min_cell: 5

data:
  source: tables
  file: nhanes_data.csv.gz
  patient: svy_id
  label: htn_jnc7
  keep: {svy_subpop_htn: 1}      # the others have a label but no measured pressure
  max_visits: 1                  # nobody is surveyed twice
  sites: {by: random, count: 4}  # a survey has no hospitals
  periods: {by: svy_year}
  features:
    age: {column: demo_age_years, unit: years, static: true}
    sex: {column: demo_gender, categories: [female, male], static: true}
    race:
      column: demo_race
      categories: [Hispanic, Non-Hispanic Asian, Non-Hispanic Black, Non-Hispanic White, Other]
      static: true
    pregnant: {column: demo_pregnant, categories: [no, yes]}
    smoking: {column: cc_smoke, categories: [Never, Former, Current]}
    body mass index: {column: cc_bmi, categories: ["<25", "25 to <30", "30 to <35", "35+"]}
    diabetes: {column: cc_diabetes, categories: [no, yes]}
    HbA1c: {column: cc_hba1c, unit: "%", skewed: true}
    eGFR: {column: cc_egfr, unit: mL/min/1.73m²}
    albumin to creatinine: {column: cc_acr, unit: mg/g, skewed: true}
    total cholesterol: {column: chol_total, unit: mg/dL}
    HDL cholesterol: {column: chol_hdl, unit: mg/dL}
    triglycerides: {column: chol_trig, unit: mg/dL, skewed: true}
    heart attack: {column: cc_cvd_mi, categories: [no, yes]}
    coronary disease: {column: cc_cvd_chd, categories: [no, yes]}
    heart failure: {column: cc_cvd_hf, categories: [no, yes]}
    stroke: {column: cc_cvd_stroke, categories: [no, yes]}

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

# Any yes-or-no task on a MEDS data set: each label is predicted from the 48 hours before its time.
# The codes are those of MIMIC-IV in MEDS; replace them with those of your data.
#
#   fedsim run meds_labels --data FOLDER   (holding data/, metadata/ and labels/)
description: A MEDS label file's task
seeds: [0, 1, 2]
min_cell: 5

data:
  source: meds
  # labels: task.parquet         # subject_id, prediction_time, boolean_value; by default FOLDER/labels/
  use_splits: true               # follow metadata/subject_splits.parquet; false splits by hash
  sites: {by: random, count: 2}  # or a column of the label file
  features:
    heart rate: {codes: LAB//220045//bpm, unit: /min, possible: [0, 350]}
    systolic pressure: {codes: [LAB//220050//mmHg, LAB//220179//mmHg], unit: mmHg, possible: [1, 375]}
    diastolic pressure: {codes: [LAB//220051//mmHg, LAB//220180//mmHg], unit: mmHg, possible: [1, 375]}
    respiratory rate: {codes: LAB//220210//insp/min, unit: /min, possible: [0, 150]}
    oxygen saturation: {codes: LAB//220277//%, unit: "%", possible: [1, 100]}
    temperature: {codes: LAB//223761//°F, unit: °F, possible: [79, 113]}
    glucose: {codes: LAB//50931//mg/dL, unit: mg/dL, possible: [1, 2200], skewed: true}
    infusions started: {codes: INFUSION_START//*, count: true}

arms:
  centralized: {scope: centralized}
  centralized-logistic: {scope: centralized, model: logistic}
  centralized-lightgbm: {scope: centralized, model: lightgbm}
  local: {scope: local}
  local-logistic: {scope: local, model: logistic}
  local-lightgbm: {scope: local, model: lightgbm}
  federated: {scope: federated}
  federated-logistic: {scope: federated, model: logistic}

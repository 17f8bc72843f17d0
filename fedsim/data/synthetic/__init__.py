"""The built-in, made-up cohort."""

# The files that stand beside its MIMIC-III tables.
SYNTHETIC_MARKER, SYNTHETIC_YEARS = "SYNTHETIC.txt", "YEARS.csv"

"""Looking at a cohort before any training."""

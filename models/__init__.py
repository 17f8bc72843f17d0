"""Risk models and generators. This package imports nothing from the rest of fedsim."""

"""Risk models and generators. Of the rest of fedsim, they import only `fedsim.core`."""

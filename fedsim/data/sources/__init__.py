"""One reader per data set. See `fedsim.data.source.Source`."""

"""Ways to combine the sites' weights. See `base.Strategy`."""

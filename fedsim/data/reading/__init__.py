"""From files to typed columns, for every source."""

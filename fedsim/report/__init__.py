"""report.html: one file that opens offline, built from an output folder."""

"""PRISM (Zhu et al.): prototype patients, with attention calibrated by what is missing."""

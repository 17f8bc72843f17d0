"""Ready studies, as commented YAML."""

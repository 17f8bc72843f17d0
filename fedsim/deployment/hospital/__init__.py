"""A hospital's side of a deployment. It trusts nothing that the coordinator sends."""

"""The coordinator's side of a deployment. It holds no patient's data."""

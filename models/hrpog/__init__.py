"""HRP-OG: generative replay of features, for data that arrives period by period."""

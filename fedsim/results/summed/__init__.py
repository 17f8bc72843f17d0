"""A deployment's scores, which come from sums over the hospitals and from each one's finished figures."""

"""The studies of latent depth that ``python -m benchmarks.results`` runs."""

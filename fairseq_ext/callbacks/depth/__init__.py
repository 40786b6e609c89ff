"""Latent depth: the gates' flags, checks, phases, regularisers and log keys."""

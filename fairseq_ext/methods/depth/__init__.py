"""Latent depth (Li, Cooper Stickland, Tang and Kong, 2020): gates, schedule and losses."""

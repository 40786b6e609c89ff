"""Trained models at work: loading, translating, exporting."""

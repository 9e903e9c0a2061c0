"""Latent state-space models: their identification in float64 on the host, and their filter on the device."""

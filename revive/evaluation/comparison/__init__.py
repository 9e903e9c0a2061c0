"""Runs side by side, from their metrics logs."""

"""Readings at any times, brought to evenly spaced rows."""

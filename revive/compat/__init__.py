"""Runs REVIVE's projects unchanged, by translating their config, flags, server and import paths."""

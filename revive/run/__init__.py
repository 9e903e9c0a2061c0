"""The loop, the run folder, checkpoints, the metrics log and acceleration."""

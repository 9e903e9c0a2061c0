"""Files in, trajectories out: reading, checking, scaling and windows."""

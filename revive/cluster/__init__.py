"""Ray Train and Ray Tune. No other room imports Ray."""

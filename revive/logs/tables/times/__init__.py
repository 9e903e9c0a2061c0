"""From a time column to instants, and from instants to trajectories."""

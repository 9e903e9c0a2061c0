"""Failed readings: spikes, dropouts and absurd cells, which are masked as if they were blank."""

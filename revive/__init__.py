"""Learn a simulator of a real system from its logs."""

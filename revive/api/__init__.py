"""The public functions. They join the rooms, and hold no method of their own."""

"""From tables alone to a first task file. Every guess is said aloud, and a flag overrules it."""

"""The user's differential equations: how they are integrated, and how their constants are fitted."""

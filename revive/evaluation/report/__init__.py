"""One page that says how far a simulator can be trusted."""

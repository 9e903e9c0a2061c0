"""What the user declares: the graph, its columns, their Python files and the settings."""

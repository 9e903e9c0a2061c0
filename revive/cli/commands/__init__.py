"""One module for each subcommand, with `add_to(commands)`. None imports torch or Ray until it runs."""

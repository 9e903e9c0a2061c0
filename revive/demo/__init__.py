"""A made-up greenhouse, with the files that a user would bring for it and the commands that they would type."""

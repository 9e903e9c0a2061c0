"""Which columns of a table hold time, tags, quality flags or episodes, and which zone its stamps are in."""

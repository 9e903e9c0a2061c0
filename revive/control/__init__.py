"""Policy search, its verdict, what-ifs, the Gymnasium environment and export."""

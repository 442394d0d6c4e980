"""Outcome tables: reading them, the public sources and the starter set."""

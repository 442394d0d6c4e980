"""Builds the gate's tagger, and adapts it to a team's own examples."""

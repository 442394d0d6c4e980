"""Measures the sensitivity gate beside Presidio: `python -m router_eval.gate`."""

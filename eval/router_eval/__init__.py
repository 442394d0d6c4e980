"""Measure routers: metrics, baselines, the judge and reports."""

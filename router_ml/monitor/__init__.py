"""Read the ledger and say how routing is going."""

from router_ml.monitor.floor import Floor
from router_ml.monitor.report import Report, build_report
from router_ml.monitor.window import Window

__all__ = ["Floor", "Report", "Window", "build_report"]

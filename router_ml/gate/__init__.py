"""The sensitivity gate: finds personal, financial, health and confidential data, offline."""

from router_ml.gate.findings import DATA_CLASSES, Finding, Scan
from router_ml.gate.gate import Gate
from router_ml.gate.settings import GateSettings

__all__ = ["DATA_CLASSES", "Finding", "Gate", "GateSettings", "Scan"]

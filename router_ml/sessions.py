"""Open ONNX Runtime sessions, the same way for every graph."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from router_ml.errors import ConfigError


def open_session(
    graph: Path | bytes, *, threads: int = 1, providers: Sequence[str] | None = None
) -> onnxruntime.InferenceSession:
    """Load a graph on the CPU, or on the named execution providers in order of preference."""
    available = onnxruntime.get_available_providers()
    if missing := [name for name in providers or () if name not in available]:
        raise ConfigError(f"ONNX Runtime has no {', '.join(missing)} here. It has: {', '.join(available)}.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=list(providers or ["CPUExecutionProvider"]))

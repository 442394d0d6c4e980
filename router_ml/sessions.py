"""Open ONNX Runtime sessions, the same way for every graph."""

from collections.abc import Sequence
from pathlib import Path

import onnxruntime

from router_ml.errors import ConfigError


def open_session(
    graph: Path | bytes, providers: Sequence[str] | None = None, without: Sequence[str] = ()
) -> onnxruntime.InferenceSession:
    """Load a graph on the CPU, or on these execution providers. `without` names optimisers to turn off."""
    available = onnxruntime.get_available_providers()
    if missing := [name for name in providers or () if name not in available]:
        raise ConfigError(f"ONNX Runtime has no {', '.join(missing)} here. It has: {', '.join(available)}.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        graph, options, list(providers or ["CPUExecutionProvider"]), disabled_optimizers=set(without)
    )

"""Open ONNX Runtime sessions, the same way for every graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from router_ml.errors import ConfigError

# As ONNX Runtime takes them: each is a name, or a name with its options.
ExecutionProviders = Sequence[str | tuple[str, dict[str, Any]]] | None


def open_session(
    graph: Path | bytes, providers: ExecutionProviders = None, without: Sequence[str] = ()
) -> onnxruntime.InferenceSession:
    """Load a graph on the CPU, or on these execution providers. `without` names optimisers to turn off."""
    available = onnxruntime.get_available_providers()
    wanted = [providers] if isinstance(providers, str) else list(providers or ["CPUExecutionProvider"])
    names = (provider if isinstance(provider, str) else provider[0] for provider in wanted)
    if missing := [name for name in names if name not in available]:
        raise ConfigError(f"ONNX Runtime has no {', '.join(missing)} here. It has: {', '.join(available)}.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, wanted, disabled_optimizers=set(without))

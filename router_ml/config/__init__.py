"""The contents of router.yaml as validated, immutable objects."""

from router_ml.config.block import Block, Tier
from router_ml.config.cards import Endpoint, ModelCard
from router_ml.config.loading import load_config, parse_config
from router_ml.config.root import RouterConfig

__all__ = ["Block", "Endpoint", "ModelCard", "RouterConfig", "Tier", "load_config", "parse_config"]

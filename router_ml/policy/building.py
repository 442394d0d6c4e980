"""Put a policy together from a configuration, refusing one that could not serve its traffic."""

from router_ml.config import RouterConfig
from router_ml.policy.decide import Policy
from router_ml.policy.descriptions import DescriptionSelector
from router_ml.policy.pool import build_pool, require_homes
from router_ml.policy.rules import Rules
from router_ml.policy.scorers.descriptions import DescriptionScorer
from router_ml.policy.scorers.heuristic import HeuristicScorer
from router_ml.policy.scorers.llm import LlmScorer
from router_ml.policy.scorers.ranking import ColumnScorer
from router_ml.prices import TIERS
from router_ml.providers import Providers


def build_policy(config: RouterConfig, providers: Providers) -> Policy:
    require_homes(config)
    algorithm, rules = config.algorithm, Rules(config.rules)
    if algorithm.type == "router_dc":
        pool, selector = build_pool(config, None), DescriptionSelector.from_config(config, providers)
        return Policy(config, pool, rules, DescriptionScorer(selector), selector)
    pool = build_pool(config, TIERS)
    heuristic = HeuristicScorer(algorithm.heuristic)
    scorer: ColumnScorer = heuristic
    if algorithm.type == "llm" and algorithm.llm:
        scorer = LlmScorer(config.card(algorithm.llm.model), algorithm.llm.timeout_s, providers, heuristic)
    return Policy(config, pool, rules, scorer, _selector(config, providers))


def _selector(config: RouterConfig, providers: Providers) -> DescriptionSelector | None:
    return DescriptionSelector.from_config(config, providers) if config.algorithm.router_dc else None

"""From a request to a plan: the router's decision, given what the ledger knows, and any experiment."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from router_ml.config.cards import CardPrice
from router_ml.config.root import AUTO
from router_ml.dispatch.allowance import Allowance, check_counts
from router_ml.dispatch.conversation import Thread, find_thread
from router_ml.dispatch.experiments import arm_of, assign
from router_ml.dispatch.journal import Journal
from router_ml.dispatch.plan import Plan
from router_ml.errors import DataError, NoRouteError
from router_ml.ledger import AttemptRecord, Shortfall
from router_ml.ledger.records import Turn
from router_ml.policy.constraints import constrain, plan_of
from router_ml.policy.decide import Policy
from router_ml.policy.decision import Decision
from router_ml.policy.pool import Model
from router_ml.policy.request import Budget, Request, Situation, read_request
from router_ml.policy.scorers.heuristic import HeuristicScorer
from router_ml.providers import Providers, price_of
from router_ml.providers.catalog import known_price

Result = TypeVar("Result")

# The `llm` scorer sends its instructions and at most 2,000 characters, and asks for one word.
_MOST_SCORING_TOKENS = (8_700, 16)


class Planner:
    def __init__(self, policy: Policy, providers: Providers) -> None:
        self._policy, self._providers, self._config = policy, providers, policy.config
        self._models = {model.name: model for model in policy.pool}
        self._premium_price = _premium_price(policy)
        self._threads = ThreadPoolExecutor(32, "router-ml-scoring")

    async def plan(self, body: Mapping[str, Any], journal: Journal, budget: Budget | None) -> Plan:
        """Decide, and note it in the journal. A refusal is recorded before it is raised."""
        journal.ledger.require()
        try:
            return await self._plan(body, journal, budget)
        except NoRouteError as refusal:
            journal.reasons += map(str.strip, str(refusal).splitlines())
            await journal.write("refused")
            raise

    async def _plan(self, body: Mapping[str, Any], journal: Journal, budget: Budget | None) -> Plan:
        config, caller, record = self._config, journal.caller, journal.record
        asked = body.get("model")
        request, thread = await self._off_loop(self._read, body, journal)
        record.classes = sorted(request.screened.classes)
        record.arm = arm_of(config.experiments, caller, thread.opening) if asked in (None, AUTO) else "named"
        if config.ledger.store_prompts and not record.classes:
            record.prompt = request.text.replace("\0", "")  # PostgreSQL's text has no NUL.

        turn, overrides = await self._last_turn(thread, journal), await journal.ledger.overrides()
        current = turn and (turn.model if record.arm == "router" else turn.chosen_model)
        situation = Situation(
            *(caller.plan, caller.feature, caller.endpoint, caller.latency, asked),
            budget=budget,
            current_model=current,
            raised_tiers=overrides,
        )
        record.plan = plan_of(config, situation)
        allowance = Allowance(journal.ledger, config.budgets, caller, record.at)
        decision = await self._decide(request, situation, allowance, journal)
        record.override_id = _override_applied(decision, overrides)

        def permitted() -> dict[str, Model]:
            return {
                model.name: model for model in constrain(self._policy.pool, config, request, situation, [])
            }

        free_choice = decision.scores and turn is None
        options = [name for name in decision.allowed if self._models[name].scored] if free_choice else []
        assignment = assign(config.experiments, record.arm, decision.model, options, permitted)
        record.propensity, record.explored = assignment.propensity, assignment.explored
        journal.reasons += [assignment.reason] if assignment.reason else []
        order = [assignment.model, decision.model, *decision.fallbacks]
        if turn and request.in_tool_loop and record.arm in ("shadow", "baseline") and turn.model in order:
            order.insert(0, turn.model)

        allowed_s = caller.latency / 1000 if isinstance(caller.latency, int | float) else float("inf")
        return Plan(
            request=request,
            decision=decision,
            models=[self._models[name] for name in dict.fromkeys(order)],
            permitted=permitted,
            allowance=allowance,
            conversation=thread.digest,
            deadline=journal.started + min(config.dispatch.deadline_s, allowed_s),
            chosen_price=known_price(self._models[decision.model].card),
            premium_price=self._premium_price,
        )

    def _read(self, body: Mapping[str, Any], journal: Journal) -> tuple[Request, Thread]:
        if not isinstance(body.get("stream_options") or {}, Mapping):
            raise DataError("`stream_options` must be an object.")
        fields = {name: value for name, value in body.items() if name != "model"}
        screened = self._providers.screen(fields, confidential=journal.caller.confidential)
        check_counts(screened)
        return read_request(screened), find_thread(screened, journal.caller)

    async def _last_turn(self, thread: Thread, journal: Journal) -> Turn | None:
        if not thread.earlier:
            return None
        return await journal.ledger.last_turn(
            thread.earlier, time.time() - self._config.dispatch.conversation_s
        )

    async def _decide(
        self, request: Request, situation: Situation, allowance: Allowance, journal: Journal
    ) -> Decision:
        """An `llm` scorer's call comes out of the caller's budget too. Past that, the heuristic scores."""
        policy, algorithm, held = self._policy, self._config.algorithm, None
        judge = self._config.card(algorithm.llm.model) if algorithm.type == "llm" and algorithm.llm else None
        if judge and allowance.accounts:
            price, (prompt, answer) = price_of(judge), _MOST_SCORING_TOKENS
            most = (prompt * price.input + answer * price.output) / 1e6
            held = allowance.claim(f"{journal.record.replay_id}/0", most, most) if most else None
            if held and isinstance(shortfall := await journal.ledger.reserve(held), Shortfall):
                journal.reasons.append(f"budget: the heuristic scores, since {shortfall}")
                policy, held = replace(policy, scorer=HeuristicScorer(algorithm.heuristic)), None
        started, scoring = time.time(), None
        try:
            decision = await self._off_loop(policy.decide, request, situation)
            journal.decided(decision)
            if judge and decision.scoring_cost:
                scoring = AttemptRecord(
                    replay_id=journal.record.replay_id,
                    number=0,
                    at=started,
                    model=judge.name,
                    status="scoring",
                    cost=decision.scoring_cost,
                    latency_ms=(time.time() - started) * 1000,
                )
        finally:
            if held or scoring:
                journal.write("pending", scoring, held)
        return decision

    def _off_loop(self, work: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


def _override_applied(decision: Decision, overrides: Mapping[str, int]) -> int | None:
    for tier, number in overrides.items():
        if any(reason.startswith(f"override: {tier} is raised to") for reason in decision.reasons):
            return number
    return None


def _premium_price(policy: Policy) -> CardPrice | None:
    """What savings are measured against: the card that would answer if the premium column always did."""
    priced = [model for model in policy.pool if model.scored and model.price and model.card.only_for is None]
    if policy.bundle:
        column: str | None = policy.bundle.premium
    else:
        column = max(priced, key=lambda model: (model.level, model.cost(1, 1))).column if priced else None
    cards = sorted((model for model in priced if model.column == column), key=lambda model: model.cost(1, 1))
    return price_of(cards[0].card) if cards else None

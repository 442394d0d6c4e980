"""Carry a decision out: call the model, fall back, keep to budgets, and record all of it."""

from router_ml.dispatch.allowance import BudgetError
from router_ml.dispatch.caller import Caller
from router_ml.dispatch.dispatcher import Dispatcher
from router_ml.dispatch.journal import Journal
from router_ml.dispatch.replies import Completion, Stream

__all__ = ["BudgetError", "Caller", "Completion", "Dispatcher", "Journal", "Stream"]

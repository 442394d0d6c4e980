"""The one decision: the gate, constraints and rules remove models, and a scorer chooses among the rest."""

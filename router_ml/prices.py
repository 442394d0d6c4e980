"""Prices, and the figures that stand in where none are known."""

from dataclasses import dataclass

TIERS = ("cheap", "mid", "premium")
ASSUMED_ANSWER_TOKENS = 300
CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens."""

    input: float
    output: float

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """US dollars for one call."""
        return (self.input * input_tokens + self.output * output_tokens) / 1e6


NOMINAL_PRICES = {"cheap": Price(0.15, 0.6), "mid": Price(1, 4), "premium": Price(5, 20)}


def estimate_tokens(text: str) -> int:
    """A token count that is good enough for cost: characters / 4, rounded up."""
    return -(-len(text) // CHARACTERS_PER_TOKEN)

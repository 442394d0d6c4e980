"""Calibrate and blend predictions on held-out rows, as in item response theory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from router_train.linear import BIAS_SCALE, Linear, minimise
from router_train.targets import Targets, quality_loss

GAIN_SPREAD, SLOPE_SPREAD = 0.3, 0.2


def fit_link(sources: Sequence[Tensor], log_length: Tensor, bias: Tensor, targets: Targets) -> Linear:
    """A linear map from the sources' logits and the expected log answer length to calibrated logits:

        z_m = b_m + Σ_source (a·(1 + d_m)·mean(source) + c·(source_m − mean(source))) + e_m·log length

    d_m is how strongly column m follows a prompt's difficulty. The gains a and c stay positive, and all
    start from a plain average, so thin data can shrink the differences between prompts but never invert them.
    """
    columns, inputs = len(bias), torch.cat([*sources, log_length], 1)
    mean = torch.full((columns, columns), 1 / columns)
    free = gains, slopes, shift = [
        torch.zeros(size, requires_grad=True) for size in ((len(sources), 2), (2, columns), (columns,))
    ]

    def link() -> Linear:
        follows, by_length = SLOPE_SPREAD * slopes
        blocks = [
            shared * mean * (1 + follows) + own * (torch.eye(columns) - mean)
            for shared, own in (GAIN_SPREAD * gains).exp() / len(sources)
        ]
        return Linear(torch.cat([*blocks, by_length[None]]), bias + SLOPE_SPREAD * shift)

    def objective() -> Tensor:
        current = link()
        prior = gains.square().sum() + slopes.square().sum() + shift.square().sum() * BIAS_SCALE
        return quality_loss(inputs @ current.weights + current.bias, targets).double().sum() + prior / 2

    minimise(objective, free)
    with torch.no_grad():
        return link()

"""ReVaR's weight network, g(x)."""

import math

from torch import Tensor, nn

from demur_training.networks.network import directions

_WIDTH = 32


class Weigher(nn.Module):
    """How useful an example is to train on, from 0 to 1. It starts at 0.5 for every example."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(features + 1, _WIDTH)
        self.output = nn.Linear(_WIDTH, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, features: Tensor) -> Tensor:
        """(n, features) -> (n,). No gradient reaches the trunk."""
        scaled = directions(features.detach()) * math.sqrt(self.hidden.in_features)
        logit: Tensor = self.output(self.hidden(scaled).tanh())
        return logit[:, 0].sigmoid()

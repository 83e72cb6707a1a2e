"""The network that is trained anew for each theta to tell moving scans from simulated ones."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bidsqc.abo import shares
from bidsqc.motion import networks
from bidsqc.motion.head import other_axes
from bidsqc.motion.networks import line_network

FOLDS = 5
STEPS, MOMENTUM = 25, 0.6  # of gradient descent, each on all training views
WEIGHT_DECAY = 0.005
# Rates for layers that are already trained. At higher ones they learn to know a few heads by heart.
LAST_LAYERS_RATE, EARLIER_LAYERS_RATE = 1e-4, 1e-6
SQUASH_AT = 2.0  # standard deviations, so that one odd estimate cannot decide
# The least chance that either answer is given. Without it, one head unlike all others can cost more than the
# rest gain, and a loss above that of guessing would pass for a perfect match.
DOUBT = 0.1

# The columns of `Discriminator.estimates`.
SIZE = 0  # the logarithm of the movement's size
ROTATION_SHARE = 1
VALUE_SHARES = slice(2, 8)  # each value's share less the mean of its kind, in the order of theta
RESAMPLED = 8  # for choosing the simulator; the decision does not see it
# The value shares are the least certain estimates, so the decision gives them less weight from the start.
ESTIMATE_WEIGHTS = (1.0, 1.0, *[0.2] * 6)


@dataclass(frozen=True)
class DiscriminatorScore:
    """How well a discriminator told real from simulated views of people that it was not trained on."""

    loss: float  # cross-entropy in nats, with both classes weighted alike; guessing gives ln 2
    auc: float

    @property
    def advantage(self) -> float:
        """Over guessing. It is 0 or less when the discriminator is fooled."""
        return math.log(2) - self.loss


class Pairing:
    """Takes out what is particular to each person who is in both sets.

    Heads differ by more than slight motion does, and one odd head would otherwise decide the loss.
    """

    def __init__(self, people: Tensor, is_real: Tensor, device: torch.device) -> None:
        """`people` numbers the person of each view. Both are on the CPU."""
        owns = people == people.unique()[:, None]
        owns = owns[(owns & is_real).any(dim=1) & (owns & ~is_real).any(dim=1)]
        means = torch.stack([_balanced(is_real, own) for own in owns]) if len(owns) else owns.float()
        self._owner, self._offsets = owns.T.float().to(device), (means - means.mean(dim=0)).to(device)

    def __call__(self, features: Tensor) -> Tensor:
        """(views, n), with the middle between each such person's two sets moved to that of them all."""
        return features - self._owner @ (self._offsets @ features)


class Decision(nn.Module):
    """The last layer: features (views, n) to the logit that each view is of a real scan."""

    weights: Tensor

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.slopes = nn.Parameter(torch.zeros_like(weights))

    def parameter_groups(self) -> list[dict]:
        # The loss curves by at most a quarter of the features' summed variances, which bounds a safe rate.
        rate = 6 / float(self.weights.square().sum())
        return [{"params": [self.slopes], "lr": rate, "weight_decay": WEIGHT_DECAY}]

    def forward(self, features: Tensor, share_of_training: Tensor, pairing: Pairing) -> Tensor:
        """`share_of_training` (views) sums to 1, and is 0 for held-out views. It sets centre and scale."""
        features = pairing(features)
        centred = features - share_of_training @ features.detach()
        spread = (share_of_training @ centred.detach().square()).sqrt() + 1e-6
        return SQUASH_AT * (centred / (SQUASH_AT * spread)).tanh() @ (self.weights * self.slopes)


class Discriminator(nn.Module):
    """The shipped line network and share network, whose estimates of motion meet in a new last layer.

    `encode` runs the layers that stay as they are, once for each view: all but each network's last, or none
    if `all_layers` are to be trained.
    """

    def __init__(self, all_layers: bool) -> None:
        super().__init__()
        self.all_layers = all_layers
        self.lines = copy.deepcopy(line_network(torch.device("cpu")))
        self.shares = copy.deepcopy(shares.share_network())
        self.decision = Decision(torch.tensor(ESTIMATE_WEIGHTS))
        orders = torch.tensor([[*other_axes(axis), axis] for axis in range(3)]).argsort()
        self.register_buffer("ras_orders", orders)
        for group in self.parameter_groups():
            for parameter in group["params"]:
                parameter.requires_grad_(True)

    def parameter_groups(self) -> list[dict]:
        last = [*self.lines.readout[-1].parameters(), *self.shares.last.parameters()]
        pretrained = [*self.lines.parameters(), *self.shares.parameters()]
        earlier = [each for each in pretrained if not any(each is other for other in last)]
        return [
            *self.decision.parameter_groups(),
            {"params": last, "lr": LAST_LAYERS_RATE},
            *([{"params": earlier, "lr": EARLIER_LAYERS_RATE}] if self.all_layers else []),
        ]

    @torch.no_grad()
    def encode(self, profiles: Tensor, axis: int) -> Tensor:
        """One row for each view of `line_profiles`. Its last column is the phase-encoding axis."""
        rows = profiles.flatten(1) if self.all_layers else self._hidden(profiles)
        return functional.pad(rows, (0, 1), value=axis)

    def estimates(self, encoded: Tensor) -> Tensor:
        """(views, 9): what the two networks make of each view. The top of this module names the columns."""
        rows, axes = encoded[:, :-1], encoded[:, -1].long()
        if self.all_layers:
            rows = self._hidden(rows.reshape(len(rows), -1, *self.lines.trunk.mean.shape))
        sizes = self.lines.readout[-1](rows[:, : networks.HIDDEN])
        made_of = self.shares.last(rows[:, networks.HIDDEN :])
        orders = self.get_buffer("ras_orders")[axes, None].expand(-1, 2, -1)
        values = made_of[:, shares.VALUE_SHARES].unflatten(1, (2, 3)).gather(2, orders)
        columns = [
            (sizes[:, networks.SEVERITY, None] + sizes[:, networks.SIZE, None]) / 2,
            made_of[:, shares.ROTATION_SHARE, None],
            (values - values.mean(dim=2, keepdim=True)).flatten(1),
            made_of[:, shares.RESAMPLED, None],
        ]
        return torch.cat(columns, dim=1)

    def forward(self, encoded: Tensor, share_of_training: Tensor, pairing: Pairing) -> Tensor:
        return self.decision(self.estimates(encoded)[:, :RESAMPLED], share_of_training, pairing)

    def _hidden(self, profiles: Tensor) -> Tensor:
        trunk = self.lines.trunk
        standard = (profiles - trunk.mean) / trunk.spread
        return torch.cat([self.lines.readout[:-1](trunk(profiles)), self.shares.hidden(standard)], dim=1)


def cross_validate(
    network: Discriminator | Decision, real: Tensor, simulated: Tensor, people: Tensor
) -> DiscriminatorScore:
    """Train the network afresh for each fold of people, and judge it on that fold. It is left as it was.

    `real` and `simulated` have one row for each view; `people`, on the CPU, numbers the person of each.
    """
    views = torch.cat([real, simulated])
    is_real = torch.arange(len(views)) < len(real)
    folds, pairing = _folds(people, is_real).to(views.device), Pairing(people, is_real, views.device)
    is_real, logits = is_real.to(views.device), torch.zeros_like(views[:, 0])
    learning = [each for each in network.parameters() if each.requires_grad]
    start = [each.detach().clone() for each in learning]
    for fold in folds.unique():
        shares_of_training = _balanced(is_real, folds != fold)
        train_discriminator(network, views, is_real, shares_of_training, pairing)
        with torch.no_grad():
            logits = torch.where(folds == fold, network(views, shares_of_training, pairing), logits)
            for parameter, value in zip(learning, start, strict=True):
                parameter.copy_(value)
    loss = _cross_entropy(logits, is_real, _balanced(is_real, torch.ones_like(is_real)))
    return DiscriminatorScore(float(loss), (cliffs_delta(logits[~is_real], logits[is_real]) + 1) / 2)


def train_discriminator(
    network: Discriminator | Decision,
    views: Tensor,
    is_real: Tensor,
    shares_of_training: Tensor,
    pairing: Pairing,
) -> None:
    """Gradient descent with momentum on the cross-entropy, in which each view counts by its share."""
    optimiser = torch.optim.SGD(network.parameter_groups(), momentum=MOMENTUM)
    for _ in range(STEPS):
        optimiser.zero_grad()
        _cross_entropy(network(views, shares_of_training, pairing), is_real, shares_of_training).backward()
        optimiser.step()


def cliffs_delta(base: Tensor, other: Tensor) -> float:
    """P(other > base) - P(other < base) over all pairs of values, from -1 to 1."""
    return float((other[:, None] - base).sign().mean())


def _cross_entropy(logits: Tensor, is_real: Tensor, weights: Tensor) -> Tensor:
    right = torch.where(is_real, logits, -logits).sigmoid()
    return -weights @ (DOUBT + (1 - 2 * DOUBT) * right).log()


def _folds(people: Tensor, is_real: Tensor) -> Tensor:
    """People are dealt out in turn: first those of one set, then those of both, then those of the other."""
    real, simulated = set(people[is_real].tolist()), set(people[~is_real].tolist())
    order = [*sorted(real - simulated), *sorted(real & simulated), *sorted(simulated - real)]
    fold_of = {person: place % FOLDS for place, person in enumerate(order)}
    return torch.tensor([fold_of[person] for person in people.tolist()])


def _balanced(is_real: Tensor, chosen: Tensor) -> Tensor:
    """Weights of the chosen views that sum to a half in each class, and 0 for the others."""
    return 0.5 * chosen / torch.where(is_real, (is_real & chosen).sum(), (~is_real & chosen).sum())

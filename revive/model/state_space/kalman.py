"""Runs identified systems on the device, with a Kalman filter (Kalman 1960) for their state.

The covariance follows the system's mean Jacobian. With complete readings the gain settles on the fitted one.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from revive.model.belief import LEAST_VARIANCE, Belief
from revive.model.state_space.identification import Identified
from revive.model.state_space.system import System
from revive.model.stored_keys import stores


@stores("change", "hidden", "readout", "offset", "jacobian", "noise")
class KalmanFilter(nn.Module):
    def __init__(self, members: int, order: int, units: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.order, self.units, self.size = order, units, order + outputs
        # Stored as a change of the state, so that float32 holds a slow pole's distance from 1.
        self.change = nn.Buffer(torch.zeros(members, 1, order + inputs + 1 + units, order))
        self.hidden = nn.Buffer(torch.zeros(members, 1, order + inputs + 1, units))
        self.readout = nn.Buffer(torch.zeros(members, 1, order, self.size))  # from the state to state and outputs
        self.offset = nn.Buffer(torch.zeros(members, 1, 1, self.size))
        self.jacobian = nn.Buffer(torch.zeros(members, 1, order, self.size))  # the same from the state before
        self.noise = nn.Buffer(torch.zeros(members, 1, outputs, self.size))  # a root of what an innovation adds

    def load(self, members: Sequence[Identified], mean: np.ndarray, std: np.ndarray) -> None:
        """The systems' outputs are standardised by `mean` and `std`. Here they are in normalised units."""
        identity = np.eye(self.order)
        for member, (system, jacobian, covariance) in enumerate(members):
            readout = np.vstack([identity, std[:, None] * system.output[:, :-1]])
            variances, axes = np.linalg.eigh(covariance)
            root = axes * np.sqrt(variances.clip(0) + LEAST_VARIANCE / std.min() ** 2)
            for buffer, value in (
                (self.change, system.dynamics - np.eye(*system.dynamics.shape)),
                (self.hidden, system.hidden),
                (self.readout, readout),
                (self.offset, np.append(np.zeros(self.order), mean + std * system.output[:, -1])[:, None]),
                (self.jacobian, readout @ jacobian),
                (self.noise, np.vstack([system.gain, np.diag(std)]) @ root),
            ):
                buffer[member, 0] = torch.from_numpy(value.T.copy())

    def systems(self, mean: np.ndarray, std: np.ndarray) -> list[System]:
        """What `load` was given, for outputs that are standardised by this `mean` and `std`."""
        order, systems = self.order, []
        buffers = self.change, self.hidden, self.readout, self.offset, self.noise
        for change, hidden, readout, offset, noise in zip(
            *(each[:, 0].mT.double().cpu().numpy() for each in buffers), strict=True
        ):
            output = np.hstack([readout[order:], offset[order:] - mean[:, None]]) / std[:, None]
            gain = noise[:order] @ np.linalg.pinv(noise[order:] / std[:, None])
            systems.append(System(change + np.eye(*change.shape), hidden, output, gain))
        return systems

    def prior(self, batch: int) -> Belief:
        """What the logs say of a state about which nothing else is known."""
        root = torch.cat([self.readout, self.noise], -2).double()
        covariance = (root.mT @ root).flatten(-2)[:, :, None]
        return Belief(self.offset.double().expand(-1, -1, batch, -1), covariance.expand(-1, -1, batch, -1))

    def predicted(self, belief: Belief, inputs: Tensor) -> Belief:
        order, state = self.order, belief.mean[..., : self.order]
        features = torch.cat([state, inputs.double(), torch.ones_like(state[..., :1])], -1)
        if self.units:
            features = torch.cat([features, (features @ self.hidden.double()).tanh()], -1)
        mean = (state + features @ self.change.double()) @ self.readout.double() + self.offset
        jacobian, noise = self.jacobian.double(), self.noise.double()
        # The batch joins the rows, so that both products are plain ones for each member.
        before = belief.covariance.unflatten(-1, (self.size, self.size))[..., :order, :order]
        half = (before.flatten(2, 3) @ jacobian).unflatten(2, (-1, order)).mT
        moved = (half.flatten(2, 3) @ jacobian).unflatten(2, (-1, self.size))
        return Belief(mean, (moved + (noise.mT @ noise)[:, :, None]).flatten(-2))

    def doubted(self, belief: Belief, unknown: Tensor) -> Belief:
        """With the process noise of the `unknown` inputs. Each differs from its stand-in as two logged values do."""
        inputs = slice(self.order, self.order + unknown.shape[-1])
        through_units = self.hidden[:, :, inputs] @ self.change[:, :, inputs.stop + 1 :] if self.units else 0.0
        effects = ((self.change[:, :, inputs] + through_units) @ self.readout).double()
        each = 2 * (effects[..., None] * effects[..., None, :]).flatten(-2)
        return belief._replace(covariance=belief.covariance + unknown.double() @ each)

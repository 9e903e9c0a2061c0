"""What every phase shares: the loop, the optimiser, seeds, averaging over workers, and policy gradients."""

from revive.training.gpu.acceleration import choose_acceleration, choose_device
from revive.training.loop import Checkpoint, Loop, Phases, Recorder
from revive.training.member_shares import MemberShare, Stepper
from revive.training.phase import Metrics, Phase, PhaseContext, Step, batch_statistics, cosine_lr, eager
from revive.training.policy_gradient import clipped_surrogate, gae
from revive.training.process_group import ProcessGroup
from revive.training.products import fast_products
from revive.training.seeds import Seeds, derive, numbered_phases
from revive.training.snapshots import Best, BestByFreeRuns, Snapshot
from revive.training.taping import taped

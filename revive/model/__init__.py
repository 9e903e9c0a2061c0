"""Networks, distributions, nodes, and the simulator with its one rollout.

Tensors are [M, T, B, W] throughout: members, steps, trajectories, columns.
"""

from revive.model.backbones import Backbone, Inputs, build_backbone
from revive.model.bands import Bands
from revive.model.constants import Constant
from revive.model.distributions import Categorical, Distribution, Joint, Normal
from revive.model.distributions.base import TensorMap, draw_index, safe_sqrt, straight_through
from revive.model.effects import NUDGE, Probe, failure_rates
from revive.model.ensemble import Ensemble
from revive.model.head import STD_FLOOR, HeadPrediction
from revive.model.layers import BatchNorm, Linear
from revive.model.nodes.base import (
    KINDS,
    Contest,
    Finish,
    LearnedNode,
    NodeSetup,
    NodeState,
    NodeStructure,
    resolve_shape,
)
from revive.model.nodes.computed import FunctionNode
from revive.model.nodes.custom import NodeSpec
from revive.model.prediction import Prediction
from revive.model.safety_clamp import SafetyClamp
from revive.model.simulator import (
    Acting,
    Pick,
    SharedAct,
    Simulator,
    State,
    check_temperature,
    pick_agreed,
    pick_mode,
    pick_point,
    pick_sample,
)
from revive.model.stored_keys import NamedModules, escaped, load_tensors, stored_tensors, stores
from revive.model.structure import ModelStructure, kind_of

"""Every setting, with its default and its documentation."""

from typing import Literal, Self

from pydantic import Field, model_validator

from revive.task.settings.shapes import ActivationName, NetworkShape, Section, Steps


class DataSettings(Section):
    split_ratio: float | None = Field(default=None, gt=0, lt=1)
    """The share of rows on which the first member is validated. By default all folds are equal."""
    split_mode: Literal["auto", "outside_traj", "inside_traj"] = "auto"
    """Hold out whole trajectories, or a part of each. `auto` cuts long recordings into blocks of time."""
    folds: int = Field(default=8, ge=2, le=64)
    """The least number of folds, unless there are exactly two members. A fold that validates no member is training
    data for all."""
    strict: bool = True
    """Refuse logs that disagree with an expert function or with their own `next_` arrays. If false, only warn."""
    mask_faults: bool = True
    """Treat spikes, dropouts and absurd cells in states, measurements and externals as missing, with a warning."""


class ModelSettings(Section):
    members: int = Field(default=4, ge=1, le=32)
    """The size of the ensemble. Each member is validated on its own fold of the rows, and learns on the others. A
    single member gives no estimate of the model's uncertainty."""
    candidates: Literal["all", "network"] = "all"
    """What competes for a transition or a measurement. `network` leaves out plain least squares and latent states."""
    most_contests: int = Field(default=8, ge=0)
    """If more nodes than this could have a contest of models, at most this many do: those whose logs hint most
    at a hidden state. The others take a network."""
    latent_effort: float = Field(default=1.0, ge=0, le=100)
    """Scales the work of the search for a node's latent state. 1 allows a few CPU minutes, and 0 is no search."""
    linear_start: bool = True
    """Fit a NARX model to each node by least squares first, so that its network learns only what that leaves.
    For a category with two values, try logistic regression in the same way."""
    most_degree: int = Field(default=3, ge=1, le=3)
    """The NARX model includes products of inputs up to this degree, if they help its held-out runs."""
    memory: Literal["auto", "none"] = "auto"
    """Whether lags and latent states are among the candidates. A node's `memory` in the task file overrules this."""
    most_lags: Steps = Field(default=32, ge=1, le=256)
    """The most lags that `auto` may give a node."""
    history: Steps = Field(default=32, ge=0, le=4096)
    """Earlier rows that a recurrent node or a latent state reads before a training window."""
    forget: float = Field(default=0.2, ge=0, le=1)
    """The share of training windows whose history is cut short, so that nodes also learn to do without."""
    mixture: int = Field(default=3, ge=1, le=16)
    """Normal components in each column's noise, if held-out runs favour a mixture. 1 switches this off."""
    noise_rank: int = Field(default=8, ge=0, le=64)
    """The most factors that the noise of a node's columns shares. With 0, each column is drawn on its own."""
    input_clipping: bool = True
    """Clip the state that a transition's network sees to the logged range, so only its linear parts extrapolate."""
    saturation: bool = True
    """Treat the end of a state's logged range as a bound, if the state stayed there while driven further."""
    point_masses: bool = True
    """Give zero and the ends of a column's range a probability of their own, if many rows sit exactly on them."""
    clamp: float = Field(default=5.0, ge=0)
    """Rollouts are clamped this many logged ranges outside the logged range."""
    step_embedding: int = Field(default=64, ge=0, le=1024)
    """A node with `step_input` sees the step number as this many sines and cosines. With 0 it sees the number."""
    trajectory_bits: bool = True
    """A node with `traj_id` sees the trajectory's number as bits. If false it sees the number."""


class TransitionSettings(NetworkShape):
    depth: int | None = Field(default=None, ge=1, le=64)  # type: ignore[assignment]
    """Hidden layers, residual or attention blocks, or recurrent layers. By default held-out runs choose 3 or 1."""
    activation: ActivationName | None = None  # type: ignore[assignment]
    """The hidden layers' activation. By default `swish` for the deep candidate, and `relu` for the shallow one."""


class DenoiserSettings(Section):
    steps: int | None = Field(default=None, ge=2, le=256)
    """The sampler's steps. By default the fewest of 2, 4, 8, 16 and 32 that lose nothing on held-out rows."""
    width: int = Field(default=128, ge=1, le=8192)
    """Units in each hidden layer."""
    depth: int = Field(default=3, ge=1, le=64)
    """Hidden layers."""


class CloningSettings(Section):
    steps: int = Field(default=5000, ge=0)
    """The most optimiser steps."""
    batch: int = Field(default=256, ge=1)
    """Rows a step, for each member."""
    window: Steps = Field(default=16, ge=1)
    """Consecutive rows from which a recurrent node learns. The batch is cut into such windows."""
    lr: float = Field(default=5e-3, gt=0)
    """The learning rate. It falls along a cosine to a hundredth of this."""
    weight_decay: float | None = Field(default=None, ge=0)
    """AdamW's decay, which spares biases and norms. By default 2000 divided by the number of rows, and at most 1."""
    ema_decay: float = Field(default=0.99, ge=0, lt=1)
    """The decay per step of the weights' moving average, which is what is validated and kept. 0 switches it off."""
    beta_nll: bool = True
    """Weigh each row's likelihood by its predicted std (beta = 0.5), so that a node does not neglect hard rows."""
    effect_weight: float = Field(default=30.0, ge=0)
    """The weight of the penalty on the task file's `effects`, in every phase."""
    patience: int = Field(default=600, ge=0)
    """A node cools down and stops once its held-out loss has hardly fallen for this many steps. 0 takes all steps."""
    clip: float = Field(default=50.0, gt=0)
    """The largest gradient norm."""
    validate_every: int = Field(default=200, ge=1)
    """Steps between validations on held-out rows."""
    validation_rows: int = Field(default=4096, ge=1)
    """Held-out rows in a validation, for each member."""


class FreeRunSettings(Section):
    steps: int = Field(default=800, ge=0)
    """The most optimiser steps. 0 skips the phase."""
    batch: int = Field(default=32, ge=1)
    """Windows in a step, for each member."""
    horizon: Steps = Field(default=64, ge=1)
    """Steps in a window for most of the phase. It begins with a quarter of that, and then a half."""
    lr: float = Field(default=3e-3, gt=0)
    """The learning rate. It falls in the second half of the phase. The weight decay is that of `cloning`."""
    clip: float = Field(default=1.0, gt=0)
    """The largest gradient norm."""
    validate_every: int = Field(default=50, ge=1)
    """Steps between held-out free runs, which have the horizon of `selection`."""
    patience: int | None = Field(default=None, ge=0)
    """The phase cools down and stops once no member has improved for this many steps at the full horizon. By default
    a quarter of `steps`, and at least 200. 0 takes all steps."""
    validation_windows: int = Field(default=256, ge=1)
    """Windows in a validation, for each member."""
    feedback: Literal["auto", "yes", "no"] = "auto"
    """Whether the logged inputs react to the plant. If they do, the `feedback_` settings apply."""
    feedback_model_error: float = Field(default=0.02, ge=0)
    """Skip the phase unless the members' disagreement is at least this share of their one-step squared error."""
    feedback_horizon: Steps = Field(default=20, ge=1)
    """In place of `horizon`."""
    feedback_lr: float = Field(default=5e-4, gt=0)
    """In place of `lr`."""
    feedback_cloning_weight: float = Field(default=2.5, ge=0)
    """The weight of the one-step loss beside the free-run error."""
    feedback_tolerance: float = Field(default=0.1, ge=0)
    """Weights are not kept if their mean response to any input differs from the clone's by more than this share."""


class MatcherGroup(Section):
    sees: tuple[str, ...] | Literal["auto"] = "auto"
    """The variables that this matcher sees. `auto` is every network node and its inputs."""
    trains: tuple[str, ...] | Literal["auto"] = "auto"
    """The nodes that its reward trains. `auto` is the network nodes behind what it sees, but for `ppo` not `done`."""


class MatcherSettings(NetworkShape):
    bidirectional: bool = False
    """Let a recurrent matcher read each window in both directions."""
    groups: tuple[MatcherGroup, ...] = Field(default=(MatcherGroup(),), min_length=1, max_length=32)
    """One matcher for each entry, such as `[{sees: [state, action], trains: [action]}, {sees: auto}]`."""
    sample: bool = True
    """Show the matchers sampled rollouts. If false they see modes."""
    steps: int = Field(default=2, ge=1)
    """Optimiser steps in a try, each on fresh windows."""
    tries: int = Field(default=1, ge=1)
    """The most tries in a round. Raise it only with `r1_penalty: 0`, as a penalised matcher stays near chance."""
    target_loss: float = Field(default=1.35, ge=0)
    """A matcher stops trying once its cross-entropy is at most this. Chance is 1.386."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate."""
    clip: float = Field(default=0.5, gt=0)
    """The largest gradient norm."""
    r1_penalty: float = Field(default=0.02, ge=0)
    """The weight of the R1 penalty: the squared gradient of the logit on logged rows."""
    history: int = Field(default=0, ge=0, le=64)
    """Old copies of each matcher that join the reward."""
    history_every: int = Field(default=100, ge=1)
    """Rounds between such copies."""
    history_reward: Literal["mean", "min"] = "mean"
    """How the rewards of the old copies and the current matcher are joined."""

    @model_validator(mode="after")
    def _only_recurrent_matchers_have_directions(self) -> Self:
        if self.bidirectional and not self.recurrent:
            raise ValueError("`bidirectional` needs the backbone gru or lstm")
        return self


class GateSettings(Section):
    window: int = Field(default=0, ge=0, le=10_000)
    """The gate reads the mean of this many rounds' matcher losses. 0 switches it off."""
    low: float = Field(default=0.3, ge=0)
    """Below this mean the matcher pauses."""
    high: float = Field(default=1.2, ge=0)
    """Above this mean its generator update pauses. With a penalised matcher, set it near 1.386."""

    @model_validator(mode="after")
    def _thresholds_are_ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` must not exceed `high`")
        return self


class ValueSettings(NetworkShape):
    inputs: tuple[str, ...] | Literal["auto"] = "auto"
    """The variables that a value network sees. `auto` is the graph's leaves."""
    lr: float = Field(default=1e-3, gt=0)
    """The learning rate."""
    clip: float = Field(default=0.5, gt=0)
    """The largest gradient norm."""
    explosion_loss: float = Field(default=1e4, gt=0)
    """The phase stops when `explosion_window` value losses in a row are above this."""
    explosion_window: int = Field(default=50, ge=1)
    """See `explosion_loss`."""


class AdversarialSettings(Section):
    rounds: int = Field(default=350, ge=0)
    """The most rounds of matcher and generator updates. 0 skips the phase."""
    patience: int | None = Field(default=None, ge=0)
    """`svg` hands over, and the phase stops, once the held-out score has not fallen by `least_gain` in this many
    rounds. By default a seventh of `rounds`, and at least 25. 0 takes all rounds. By default `ppo` also takes all
    its rounds under a rule, without cloning, or while the score stays a third below its start."""
    least_gain: float = Field(default=0.1, ge=0, lt=1)
    """A share of the `energy` score. Any fall counts with other measures, which include the plant's noise, and
    under a rule or without cloning."""
    warm_up: int = Field(default=20, ge=0)
    """Of those rounds, the first ones that train only the matchers. At most half of all rounds are used."""
    batch: int = Field(default=32, ge=1)
    """Windows in a step, for each member."""
    horizon: Steps = Field(default=32, ge=1)
    """Steps in a window."""
    generator: Literal["auto", "ppo", "svg"] = "auto"
    """How the graph learns from the reward: a clipped likelihood ratio, or gradients through the rollout. `auto` is
    `svg` for a third of the rounds and then `ppo`, or `ppo` alone under a rule."""
    generator_steps: int = Field(default=1, ge=1)
    """Generator updates in a round, for each matcher."""
    repeats: int = Field(default=1, ge=1)
    """Rollouts from each window in a generator update."""
    lr: float = Field(default=4e-4, gt=0)
    """The generator's learning rate."""
    lr_decay: bool = True
    """Let it fall along a cosine to a hundredth."""
    plant: Literal["auto", "noise", "all"] = "auto"
    """What nodes outside the controller learn. `auto` is their `noise`, or `all` under a rule or with no cloning."""
    clip: float = Field(default=0.5, gt=0)
    """The generator's largest gradient norm."""
    momentum: float = Field(default=0.5, ge=0, lt=1)
    """Adam's first beta, for the generator and the matchers."""
    error_weight: float = Field(default=0.25, ge=0, le=1)
    """The share of the reward that is the negative absolute error. The rest comes from the matcher."""
    gamma: float = Field(default=0.99, ge=0, le=1)
    """The discount."""
    gae_lambda: float = Field(default=0.95, ge=0, le=1)
    """How far returns trust later rewards over the value network."""
    ppo_passes: int = Field(default=2, ge=1)
    """Optimiser steps on each batch of rollouts."""
    ppo_epsilon: float = Field(default=0.2, gt=0)
    """How far the likelihood ratio may move from 1."""
    cloning_weight: float = Field(default=0.01, ge=0)
    """The weight of the cloning loss inside every generator update."""
    cloning_steps: int = Field(default=0, ge=0)
    """Plain cloning steps after a round, with the batch, decay and clip of `cloning`."""
    cloning_every: int = Field(default=1, ge=1)
    """Take those steps once in this many rounds."""
    cloning_lr: float = Field(default=1e-4, gt=0)
    """Their learning rate."""
    ema_decay: float = Field(default=0.95, ge=0, lt=1)
    """The decay per round of the weights' moving average, which is what selection validates. 0 switches it off."""
    adapt_std: Literal["none", "mean", "max"] = "none"
    """After each round, set each node's std to its mean rollout error, or to a third of its largest."""
    matcher: MatcherSettings = MatcherSettings(width=64)
    gate: GateSettings = GateSettings()
    value: ValueSettings = ValueSettings(width=64)


class SelectionSettings(Section):
    measure: Literal["energy", "balanced", "mae", "mse", "nll", "wdist"] = "energy"
    """What picks the best weights of the adversarial phase. `energy` is a proper score of sampled runs."""
    replay_tolerance: float = Field(default=0.04, ge=0)
    """With `energy`, weights are not kept if they raise the error of runs under the logged actions by this share."""
    horizon: Steps = Field(default=100, ge=1)
    """Steps in a held-out free run. The runs that choose each node's model are 2.5 to 20 times as long."""
    quick_every: int = Field(default=25, ge=1)
    """Rounds between cheap validations. The best weights by these are the candidate at the next full one."""
    quick_windows: int = Field(default=48, ge=1)
    """Windows in a cheap validation, for each member."""
    full_every: int = Field(default=50, ge=1)
    """Rounds between full validations."""
    full_windows: int = Field(default=256, ge=1)
    """Windows in a full validation, for each member."""


class RefitSettings(Section):
    half_life: Steps | None = Field(default=None, ge=0)
    """A row this much older than the newest counts half. With 0 all rows count alike. By default the newest held-out
    rows choose."""
    effort: float = Field(default=0.2, ge=0, le=1)
    """The share of its steps that each phase takes, unless some node starts afresh. With 0 no weight changes."""


class RunSettings(Section):
    checkpoints: int = Field(default=10, ge=1)
    """Checkpoints in each phase, evenly spaced. Only the latest is kept."""
    accelerate: bool = True
    """Repeat steps without their Python: on a GPU as CUDA graphs, and in `revive train` on a CPU from a tape."""
    patience: int = Field(default=50, ge=1)
    """Training stops with an error when this many steps in a row have a gradient that is not finite."""


class TrainingRunSettings(RunSettings):
    bfloat16: bool = False
    """The adversarial phase multiplies hidden layers in bfloat16, if the GPU or the CPU has that."""


class Settings(Section):
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    transition: TransitionSettings = TransitionSettings()
    """The networks of `next_` and `delta_` nodes."""
    policy: NetworkShape = NetworkShape()
    """The networks of all other nodes."""
    denoiser: DenoiserSettings = DenoiserSettings()
    """For the nodes with `noise: denoiser` in the task file."""
    cloning: CloningSettings = CloningSettings()
    free_run: FreeRunSettings = FreeRunSettings()
    adversarial: AdversarialSettings = AdversarialSettings()
    selection: SelectionSettings = SelectionSettings()
    refit: RefitSettings = RefitSettings()
    """For `revive train --from`, which [starts from an earlier run](refitting.md)."""
    run: TrainingRunSettings = TrainingRunSettings()

    def with_members(self, members: int) -> Self:
        return self.model_copy(update={"model": self.model.model_copy(update={"members": members})})

    def fold_count(self, validation_files: bool = False) -> int:
        members = self.model.members
        return 2 if members == 2 else max(members, self.data.folds + validation_files)

"""Works out from the reward and the plant what a controller needs: its memory, or the shape of its plans."""

from revive.control.horizon import settling_steps
from revive.control.model_env import ModelEnv
from revive.control.optimisers.smoothness import MOST_GRADIENT_ERROR, gradient_error
from revive.control.resolved import PlanShape, Resolved
from revive.evaluation.identification import learned_from
from revive.task import OptimiserName

_LONGEST_PLAN_UNASKED, _SHORTEST_PLAN = 64, 8
_SLOWEST_TRACE = 64


def surveyed(env: ModelEnv, optimiser: OptimiserName, resolved: Resolved) -> Resolved:
    resolved = resolved.model_copy(update={"previous": env.reward.previous})
    if optimiser == "mpc":
        return resolved.model_copy(update={"plan": _plan_shape(env)})
    simulator = env.simulator
    plant = [node for name, node in simulator.networks.items() if name not in env.actions]
    if not (env.settings.forecast.steps and any(node.past for node in plant)):
        return resolved
    slowest = max(2, settling_steps(simulator, env.starts.everywhere, env.actions, 3 * _SLOWEST_TRACE) // 3)
    remembered = learned_from(simulator, env.actions) & simulator.observed
    time_constants = tuple(2**power for power in range(slowest.bit_length()))
    return resolved.model_copy(update={"time_constants": time_constants, "remembered": tuple(sorted(remembered))})


def has_choices(env: ModelEnv) -> bool:
    """Whether an action can take only some values."""
    kinds = {column.kind for name in env.actions for column in env.simulator.task.columns[name]}
    return kinds != {"continuous"} or any(limit.off is not None for limit in env.settings.limits)


def _plan_shape(env: ModelEnv) -> PlanShape:
    settings, error = env.settings, gradient_error(env)
    if (horizon := settings.mpc.horizon) is None:
        settling = settling_steps(env.simulator, env.starts.everywhere, env.actions, _LONGEST_PLAN_UNASKED)
        horizon = max(settings.forecast.steps, settling, _SHORTEST_PLAN * settings.action_steps)
    smooth = error is not None and error <= MOST_GRADIENT_ERROR and "done" not in env.simulator.scaling
    return PlanShape(
        horizon=horizon,
        gradients=error is not None,
        samples=has_choices(env) or not smooth,
        reward_std=env.reward_std,
        worst_reward=env.reward.worst,
        limits=tuple(env.constraint_scales),
        errors={name: tuple(error.tolist()) for name, error in env.margin.errors.items()} if env.margin else {},
    )

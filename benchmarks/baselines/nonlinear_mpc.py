"""The house's problem in do-mpc (Fiedler et al. 2023), with the true equations. It needs `pip install do-mpc`."""

import warnings

import numpy as np
from scoring import house


def controller(world: house.World) -> house.Control:
    """For the first house. It knows the hidden temperatures, and IPOPT starts from its last solution."""
    with warnings.catch_warnings(action="ignore"):  # of its optional features
        import do_mpc

    model = do_mpc.model.Model("discrete")
    true, power = model.set_variable("_x", "true", (3, 1)), model.set_variable("_u", "power")
    free, driven = (model.set_variable("_tvp", name, (3, 1)) for name in ("free", "driven"))
    for name in ("price", "wanted"):
        model.set_variable("_tvp", name)
    model.set_rhs("true", house.A @ true + free + driven * power)
    model.set_expression("air", (house.A @ true + free + driven * power)[0])
    model.setup()
    air, price, wanted = model.aux["air"], model.tvp["price"], model.tvp["wanted"]
    mpc, now = do_mpc.controller.MPC(model), 0
    mpc.settings.n_horizon, mpc.settings.t_step = house.DAY, 1
    mpc.settings.supress_ipopt_output()
    mpc.set_objective(mterm=0 * model.x["true"][0], lterm=price * model.u["power"])
    mpc.set_rterm(power=0)
    mpc.set_nl_cons("cold", wanted - air, ub=0, soft_constraint=True, penalty_term_cons=house.COLD)
    mpc.set_nl_cons("hot", air, ub=house.WARMEST, soft_constraint=True, penalty_term_cons=house.HOT)
    mpc.bounds["lower", "_u", "power"], mpc.bounds["upper", "_u", "power"] = 0, house.MOST
    template, pushed = mpc.get_tvp_template(), house.pushes(world.external[0], np.array(house.USUAL_GAINS))
    ahead = np.hstack([*pushed, world.tariff[0]])

    def forecast(_: float) -> object:
        template.master = type(template.master)(ahead[now : now + house.DAY + 1].ravel())
        return template

    mpc.set_tvp_fun(forecast)
    mpc.setup()
    mpc.set_initial_guess()

    def control(t: int, air: np.ndarray, temperatures: np.ndarray) -> np.ndarray:
        nonlocal now
        now = t
        return mpc.make_step(temperatures[0])[0]

    return control

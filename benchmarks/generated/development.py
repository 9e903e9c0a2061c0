"""The twelve plants on which the learner is designed. In each function x is hidden, u acts and w disturbs."""

import numpy as np
from generated.blocks import lag, mode
from generated.plant import PID, Plant
from generated.signals import binary, levels, multisine, smooth


def cartridge_heater(x, u, w):
    """The tip follows the heater within two rows, and the block takes a hundred times as long."""
    _, block, rise = x
    rise, block = lag(rise, u[0], 1.5), lag(block, 2.5 * u[0] + 0.5 * w[0], 150)
    return 0.4 * rise + block, block, rise


def cantilever(x, u, w):
    """Two lightly damped modes, seen by one sensor."""
    first, second = mode(*x[1:3], u[0] + 0.03 * w[0], 31, 0.02), mode(*x[3:5], u[0], 7.3, 0.01)
    return 0.3 * first[0] - 0.12 * second[0], *first, *second


def boiler_drum(x, u, w):
    """Cold feed water shrinks the level before it fills the drum. The steam demand wanders."""
    _, mass, shrink, flow = x
    flow = lag(flow, u[0], 3)
    mass, shrink = mass + 0.03 * (flow - 0.08 * w[0]), lag(shrink, flow, 8)
    return mass - 0.35 * shrink, mass, shrink, flow


def inverted_pendulum(x, u, w):
    angle, spin, torque = x
    torque = lag(torque, u[0], 1.0)
    spin = 0.99 * spin + 0.006 * np.sin(angle) + 0.012 * torque + 0.0002 * w[0]
    return angle + spin, spin, torque


def rubber_mount(x, u, w):
    """A mass on a spring with Bouc-Wen hysteresis."""
    position, speed, hysteresis = x
    for _ in range(4):
        speed = speed + 0.25 * (0.12 * (u[0] - 0.3 * position - hysteresis) - 0.08 * speed)
        hysteresis = hysteresis + 0.25 * (speed - 1.6 * np.abs(speed) * hysteresis - 0.6 * speed * np.abs(hysteresis))
        position = position + 0.25 * speed
    return position, speed, hysteresis


def belt_dryer(x, u, w):
    """The moisture is measured at the far end of the belt."""
    moisture, air = x
    return lag(moisture, -air + 0.1 * w[0], 14), lag(air, u[0], 5)


_ZONE_GAINS = np.exp(-0.5 * (np.arange(10) - np.array([[1.0], [4.5], [8.0]])) ** 2 / 1.6**2)
_ZONE_GAINS[:, [2, 7]] = 0
_BURNER_ROWS = (2, 5, 3, 9, 4, 2, 12, 3, 6, 4)


def tunnel_kiln(x, u, w):
    """Ten burners heat three zones, which warm each other. Two of the burners do nothing."""
    zones, burners = x[:3], [lag(*burner) for burner in zip(x[3:], u, _BURNER_ROWS, strict=True)]
    target = 0.5 * _ZONE_GAINS @ burners + 0.4 * zones.mean(0) + 0.15 * w
    return *lag(zones, target, 15), *burners


def steam_valve(x, u, w):
    """An equal-percentage valve, ahead of two lags."""
    temperature, jacket = x
    flow = (6 ** u[0] - 1) / 2.5
    return lag(temperature, jacket + 0.12 * w[0], 12), lag(jacket, flow, 4)


def neutraliser(x, u, w):
    """Two mixing stages, read through a titration curve."""
    _, first, second = x
    first, second = lag(first, u[0] + 0.05 * w[0], 6), lag(second, first, 10)
    return 0.35 * np.arcsinh(12 * (second - 0.1)), first, second


def water_heater(x, u, w):
    """The flow multiplies the temperatures that it carries away."""
    outlet, inner, wall = x
    flow = 0.09 * (1 + 0.7 * u[1])
    return (
        outlet + flow * (inner - outlet) + 0.002 * w[0],
        inner + 0.06 * (wall - inner) - flow * (inner + 1),
        wall + 0.05 * (inner - wall) + 0.075 * (1 + 0.8 * u[0]),
    )


def turntable(x, u, w):
    """A speed drive that sticks, and breaks away with the Stribeck effect."""
    speed, torque = x
    torque = lag(torque, u[0], 2)
    free = 0.95 * speed + 0.08 * (torque + 0.02 * w[0])
    friction = 0.08 * (0.18 + 0.1 * np.exp(-((speed / 0.1) ** 2)))
    return np.sign(free) * np.maximum(np.abs(free) - friction, 0), torque


def bench_oven(x, u, w):
    """Three lags, seen for a short while through a poor sensor."""
    probe, air, element = x
    return lag(probe, air, 3), lag(air, element + 0.1 * w[0], 11), lag(element, u[0], 4)


PLANTS = {
    "stiff": Plant(
        equations=cartridge_heater,
        order=3,
        outputs={"tip": (210, 35)},
        inputs={"power": (400, 300)},
        excitation=levels(0.9, 35),
        rows=5000,
        sensor_noise=0.03,
        horizon=600,
        hold=60,
    ),
    "resonant": Plant(
        equations=cantilever,
        order=5,
        outputs={"deflection": (0.0012, 0.0004)},
        inputs={"voltage": (0, 120)},
        excitation=multisine(0.3, 5),
        rows=2000,
        trajectories=2,
        sensor_noise=0.03,
        sensor_colour=0.6,
        horizon=400,
        hold=4,
    ),
    "integrating": Plant(
        equations=boiler_drum,
        order=4,
        outputs={"level": (850, 120)},
        inputs={"feed": (42, 15)},
        excitation=smooth(0.15, 0.7),
        controller=PID(p=0.9, i=0.004, setpoint=levels(0.7, 120)),
        rows=3000,
        sensor_noise=0.015,
        disturbance_colour=0.9,
        stability="integrating",
        hold=25,
    ),
    "unstable": Plant(
        equations=inverted_pendulum,
        order=3,
        outputs={"angle": (90, 57.3)},
        inputs={"current": (0, 8)},
        excitation=binary(0.15, 4),
        controller=PID(p=1.6, d=12, setpoint=levels(0.55, 50)),
        rows=200,
        trajectories=20,
        sensor_noise=0.002,
        stability="unstable",
        horizon=12,
        hold=2,
    ),
    "hysteretic": Plant(
        equations=rubber_mount,
        order=3,
        outputs={"travel": (12, 2.5)},
        inputs={"force": (1500, 900)},
        excitation=multisine(0.3, 14),
        rows=5000,
        trajectories=4,
        sensor_noise=0.01,
        hold=10,
    ),
    "delayed": Plant(
        equations=belt_dryer,
        order=2,
        outputs={"moisture": (9, 3)},
        inputs={"gas": (55, 25)},
        dead_time=110,
        excitation=levels(0.9, 25),
        rows=5000,
        sensor_noise=0.03,
        disturbance_colour=0.9,
        horizon=500,
        hold=40,
    ),
    "many_inputs": Plant(
        equations=tunnel_kiln,
        order=13,
        outputs={f"zone_{n}": (700 + 150 * n, 40) for n in (1, 2, 3)},
        inputs={f"burner_{n}": (50, 30) for n in range(1, 11)},
        excitation=smooth(0.3, 0.9),
        controller=PID(p=0.5 * _ZONE_GAINS.T, i=0.005 * _ZONE_GAINS.T, d=np.zeros((10, 3)), setpoint=levels(0.8, 150)),
        rows=2500,
        sensor_noise=0.02,
        disturbance_colour=0.7,
    ),
    "hammerstein": Plant(
        equations=steam_valve,
        order=2,
        outputs={"temperature": (82, 14)},
        inputs={"opening": (50, 50)},
        dead_time=2,
        excitation=levels(0.35, 8),
        controller=PID(p=0.9, i=0.03, setpoint=levels(0.45, 70)),
        rows=400,
        trajectories=5,
        sensor_noise=0.015,
        disturbance_colour=0.95,
    ),
    "wiener": Plant(
        equations=neutraliser,
        order=3,
        outputs={"ph": (7, 3)},
        inputs={"dosing": (2.4, 1.5)},
        excitation=levels(0.9, 12),
        rows=1500,
        sensor_noise=0.025,
    ),
    "bilinear": Plant(
        equations=water_heater,
        order=3,
        outputs={"outlet": (48, 22), "inner": (48, 22)},
        inputs={"power": (9000, 7200), "flow": (0.2, 0.14)},
        excitation=levels(1, 25),
        rows=500,
        trajectories=200,
        sensor_noise=(0.01, 0.04),
        disturbance_colour=0.5,
        hold=35,
    ),
    "friction": Plant(
        equations=turntable,
        order=2,
        outputs={"speed": (0, 300)},
        inputs={"current": (0, 12)},
        excitation=smooth(0.12, 0.8),
        controller=PID(p=1.2, i=0.05, setpoint=levels(0.6, 45)),
        rows=1500,
        trajectories=3,
        sensor_noise=0.008,
    ),
    "short": Plant(
        equations=bench_oven,
        order=3,
        outputs={"temperature": (433, 25)},
        inputs={"duty": (0.5, 0.5)},
        excitation=binary(0.7, 8),
        rows=300,
        sensor_noise=0.05,
        horizon=200,
    ),
}

"""The twelve plants that judge the learner once it is designed. Do not read this file or train on it before then.

In each function x is hidden, u acts and w disturbs.
"""

import numpy as np
from generated.blocks import lag, mode
from generated.plant import PID, Plant
from generated.signals import binary, levels, multisine, smooth


def gas_main(x, u, w):
    """A regulator rings within a few rows, while the line behind it fills through two slow volumes."""
    _, far, near, *valve = x
    valve = mode(*valve, u[0], 6, 0.45)
    near, far = lag(near, 1.6 * valve[0] + 0.3 * far, 25), lag(far, near + 0.3 * w[0], 110)
    return 0.5 * valve[0] + 0.6 * near, far, near, *valve


def drive_train(x, u, w):
    """Three torsional modes, two of them close together, seen by two gauges."""
    modes = [
        mode(*x[2:4], u[0] + 0.05 * w[0], 47, 0.035),
        mode(*x[4:6], u[0] + 0.05 * w[1], 12.4, 0.015),
        mode(*x[6:8], u[0], 10.1, 0.02),
    ]
    gauges = np.array([[0.35, 0.12, -0.1], [0.2, -0.18, -0.05]]) @ [each[0] for each in modes]
    return *gauges, *np.concatenate(modes)


def ship(x, u, w):
    """Nomoto's second-order model of a heading, behind a rudder that moves at a limited rate."""
    heading, turn, sway, rudder = x
    rudder = rudder + np.clip(u[0] - rudder, -0.4, 0.4)
    sway = lag(sway, rudder, 2.5)
    turn = lag(turn, 0.7 * sway + 0.3 * rudder + 0.1 * w[0], 13)
    return heading + 0.04 * turn, turn, sway, rudder


def exothermic_reactor(x, u, w):
    """It is held at its unstable middle equilibrium."""
    temperature, reactant, jacket = x
    rate = (1 + reactant) * np.exp(0.7 * temperature / (1 + 0.2 * temperature)) - 1
    return (
        temperature + 0.2 * rate - 0.075 * temperature + 0.14 * jacket + 0.002 * w[0],
        reactant - 0.012 * reactant - 0.008 * rate,
        lag(jacket, u[0], 1.5),
    )


def piezo_stack(x, u, w):
    """Prandtl-Ishlinskii hysteresis from three play operators, with creep."""
    stroke, creep, *plays = x
    plays = [np.clip(play, u[0] - gap, u[0] + gap) for play, gap in zip(plays, (0.1, 0.25, 0.45), strict=True)]
    strain = 0.4 * u[0] + 0.3 * plays[0] + 0.3 * plays[1] + 0.25 * plays[2]
    return lag(stroke, strain + 0.15 * creep + 0.01 * w[0], 2), lag(creep, strain, 40), *plays


def paper_machine(x, u, w):
    """Stock and machine speed reach the scanner after different times, and the stock overshoots."""
    _, stretch, *stock = x
    stock, stretch = mode(*stock, u[0] + 0.08 * w[0], 55, 0.55), lag(stretch, u[1], 7)
    return 0.9 * stock[0] - 0.5 * stretch, stretch, *stock


_BLEND_GAINS = np.array(
    [
        [0.6, -0.35, 0.2, 0.05, 0.0, 0.45, -0.15, 0.0],
        [0.1, 0.4, -0.5, 0.3, 0.0, -0.1, 0.02, 0.35],
    ]
)


def cement_mill(x, u, w):
    """Eight feeders change the fineness and the load, and the rejects come round again."""
    fineness, load, coarse, rejects = x
    fresh = _BLEND_GAINS @ u
    return (
        lag(fineness, coarse - 0.4 * load + 0.1 * w[0], 6),
        lag(load, fresh[1] + 0.45 * rejects + 0.1 * w[1], 9),
        lag(coarse, 1.4 * fresh[0], 4),
        lag(rejects, load - 0.5 * fineness, 20),
    )


def hydraulic_motor(x, u, w):
    """A spool with overlap and unequal ports, ahead of a springy oil column."""
    opening = np.maximum(u[0] - 0.15, 0) + 0.6 * np.minimum(u[0] + 0.25, 0)
    return mode(*x, np.tanh(1.8 * opening) + 0.04 * w[0], 19, 0.3)


def photodiode(x, u, w):
    """A shutter swings across a beam, so the light levels off at both ends and rises unevenly."""
    shutter = mode(*x[1:], u[0] + 0.03 * w[0], 26, 0.5)
    return 2 / (1 + np.exp(-3.5 * shutter[0] + 0.8)) - 0.62, *shutter


def field_motor(x, u, w):
    """The field multiplies both the armature current and the speed."""
    speed, current, field = x
    flux = 1 + 0.45 * field
    return (
        speed + 0.05 * (flux * (current + 0.4) - 0.4 * (speed + 1)) + 0.003 * w[0],
        lag(current, 1.3 * (1 + 0.5 * u[0] - flux * (speed + 1)), 2.5),
        lag(field, u[1], 9),
    )


def control_valve_stem(x, u, w):
    """A diaphragm pushes a spring through packing, whose friction follows the LuGre model."""
    stem, speed, bristle, pressure = x
    pressure = lag(pressure, u[0] + 0.03 * w[0], 3)
    for _ in range(4):
        speed = speed + 0.25 * (0.06 * (pressure - stem - bristle) - 0.3 * speed)
        grip = 0.1 + 0.06 * np.exp(-np.abs(speed) / 0.01)
        bristle = (bristle + 2 * speed) / (1 + 2 * np.abs(speed) / grip)
        stem = stem + 0.25 * speed
    return stem, speed, bristle, pressure


def fermenter_oxygen(x, u, w):
    """A quick rise, of which the culture slowly takes a part back."""
    _, dissolved, uptake = x
    dissolved, uptake = lag(dissolved, u[0] + 0.12 * w[0], 5), lag(uptake, dissolved, 18)
    return 1.3 * dissolved - 0.6 * uptake, dissolved, uptake


PLANTS = {
    "stiff": Plant(
        equations=gas_main,
        order=5,
        outputs={"near": (412_000, 9000), "far": (395_000, 9000)},
        inputs={"pilot": (12, 8)},
        excitation=smooth(0.4, 0.96),
        rows=1800,
        trajectories=3,
        sensor_noise=(0.02, 0.015),
        disturbance_colour=0.6,
        horizon=600,
        hold=50,
    ),
    "resonant": Plant(
        equations=drive_train,
        order=8,
        outputs={"shaft": (3200, 700), "coupling": (3100, 450)},
        inputs={"torque": (3000, 1000)},
        excitation=binary(0.35, 2.5),
        rows=25_000,
        trajectories=4,
        sensor_noise=0.05,
        horizon=400,
        hold=4,
    ),
    "integrating": Plant(
        equations=ship,
        order=4,
        outputs={"heading": (135, 30)},
        inputs={"rudder": (0, 25)},
        excitation=levels(0.25, 6),
        controller=PID(p=1.3, d=5, setpoint=levels(0.9, 90)),
        rows=600,
        trajectories=6,
        sensor_noise=0.008,
        sensor_colour=0.5,
        disturbance_colour=0.6,
        stability="integrating",
        hold=20,
    ),
    "unstable": Plant(
        equations=exothermic_reactor,
        order=3,
        outputs={"temperature": (358, 12)},
        inputs={"coolant": (300, 25)},
        excitation=smooth(0.2, 0.5),
        controller=PID(p=2.0, i=0.02, d=2, setpoint=levels(0.5, 60)),
        rows=4000,
        sensor_noise=0.006,
        disturbance_colour=0.5,
        stability="unstable",
        horizon=14,
        hold=2,
    ),
    "hysteretic": Plant(
        equations=piezo_stack,
        order=5,
        outputs={"stroke": (19, 15)},
        inputs={"voltage": (75, 75)},
        excitation=smooth(0.42, 0.93),
        rows=3500,
        sensor_noise=0.008,
        hold=12,
    ),
    "delayed": Plant(
        equations=paper_machine,
        order=4,
        outputs={"basis_weight": (80, 6)},
        inputs={"stock": (3100, 250), "speed": (900, 40)},
        dead_time=(135, 24),
        excitation=levels(0.7, 22),
        controller=PID(p=[[0.15], [0]], i=[[0.002], [0]], d=[[0], [0]]),
        rows=2900,
        trajectories=2,
        sensor_noise=0.04,
        sensor_colour=0.4,
        disturbance_colour=0.8,
        horizon=500,
        hold=35,
    ),
    "many_inputs": Plant(
        equations=cement_mill,
        order=4,
        outputs={"fineness": (3600, 300), "load": (72, 9)},
        inputs={f"feeder_{n}": (6 * n, 2.5 * n) for n in range(1, 9)},
        dead_time=(0, 3, 1, 6, 0, 2, 9, 4),
        excitation=levels(0.8, 14),
        rows=150,
        trajectories=20,
        sensor_noise=0.04,
        disturbance_colour=0.85,
        hold=25,
    ),
    "hammerstein": Plant(
        equations=hydraulic_motor,
        order=2,
        outputs={"speed": (0, 1400)},
        inputs={"signal": (12, 8)},
        excitation=multisine(0.45, 9),
        rows=900,
        sensor_noise=0.03,
        sensor_colour=0.7,
        hold=10,
    ),
    "wiener": Plant(
        equations=photodiode,
        order=3,
        outputs={"light": (2.1e-5, 1.5e-5)},
        inputs={"coil": (0.25, 0.2)},
        excitation=levels(0.7, 7),
        controller=PID(p=0.25, i=0.015, setpoint=levels(0.5, 80)),
        rows=3000,
        trajectories=5,
        sensor_noise=0.015,
        disturbance_colour=0.8,
        hold=12,
    ),
    "bilinear": Plant(
        equations=field_motor,
        order=3,
        outputs={"speed": (1450, 1450), "current": (24, 60)},
        inputs={"armature": (300, 150), "field": (2, 0.9)},
        excitation=levels(0.8, 18),
        controller=PID(p=[[0.9, 0.2], [0, 0]]),
        rows=800,
        trajectories=3,
        sensor_noise=(0.005, 0.02),
        hold=25,
    ),
    "friction": Plant(
        equations=control_valve_stem,
        order=4,
        outputs={"stem": (50, 45)},
        inputs={"air": (0.6, 0.4)},
        excitation=smooth(0.35, 0.95),
        rows=2600,
        trajectories=2,
        sensor_noise=0.006,
        hold=25,
    ),
    "short": Plant(
        equations=fermenter_oxygen,
        order=3,
        outputs={"oxygen": (40, 18)},
        inputs={"stirrer": (600, 250)},
        dead_time=1,
        excitation=binary(0.4, 5),
        controller=PID(p=0.6, i=0.04, setpoint=levels(0.4, 50)),
        rows=320,
        sensor_noise=0.035,
        disturbance_colour=0.8,
        horizon=200,
        hold=15,
    ),
}

"""The equations of five generated plants. They use operators alone, and so take numbers as well as tensors."""

import math


def room(x, p):
    to_wall = p["wall_conductance"] * (x["air"] - x["wall"])
    lost = p["heat_loss"] * (x["air"] - x["outside"])
    return {"air": (x["heater"] - to_wall - lost) / p["air_capacity"], "wall": to_wall / p["wall_capacity"]}


def spring(x, p):
    pull = p["stiffness"] * x["position"] + p["hardening"] * x["position"] ** 3
    return {"position": x["speed"], "speed": (x["force"] - pull - p["damping"] * x["speed"]) / p["mass"]}


def tank(x, p):
    return {"level": (x["inflow"] - p["orifice"] * abs(2 * 9.81 * x["level"]) ** 0.5) / p["area"]}


def reactor(x, p):
    reaction = p["rate"] * math.e ** (5000 * (1 / 330 - 1 / x["temperature"])) * x["concentration"]
    cooling = p["exchange"] * (x["jacket"] - x["temperature"]) + 0.01 * (320 - x["temperature"])
    return {"concentration": 0.01 * (2 - x["concentration"]) - reaction, "temperature": p["heat"] * reaction + cooling}


def motor(x, p):
    """Stiff: the current settles some hundred times within a row."""
    return {
        "current": (x["voltage"] - 2.0 * x["current"] - p["torque_constant"] * x["speed"]) / 2e-4,
        "speed": (p["torque_constant"] * x["current"] - p["drag"] * x["speed"] * abs(x["speed"])) / p["inertia"],
    }

"""The equations of two measured plants."""


def tanks(x, p):
    """Levels are in the sensor's volts. Both tanks drain by Bernoulli's law, and the upper one spills at its rim."""
    between = p["upper_drain"] * x["upper"].clamp(min=1e-6).sqrt()
    out = p["lower_drain"] * (x["level"] - p["empty"]).clamp(min=1e-6).sqrt()
    spill = p["weir"] * (x["upper"] - p["rim"]).clamp(min=0)
    return {"upper": p["pump_gain"] * x["pump"] - between - spill, "level": between + p["caught"] * spill - out}


def building(x, p):
    """Heat reaches the room with a lag, and leaves it through the walls. Powers are in kW, and capacities in kWh/K."""
    to_wall = p["wall_conductance"] * (x["Ti"] - x["wall"])
    hourly = {
        "supply": (x["Ph"] - x["supply"]) / p["lag"],
        "Ti": (x["supply"] + p["gains"] - to_wall) / p["room_capacity"],
        "wall": (to_wall - p["heat_loss"] * (x["wall"] - x["Ta"])) / p["wall_capacity"],
    }
    return {name: change / 3600 for name, change in hourly.items()}

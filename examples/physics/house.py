def rates(x, p):
    """Kelvins a second. The heater warms the air, which loses heat to the walls and to the weather."""
    to_wall = p["wall_conductance"] * (x["air"] - x["wall"])
    to_outside = p["heat_loss"] * (x["air"] - x["outside"])
    return {"air": (x["power"] - to_wall - to_outside) / p["air_capacity"], "wall": to_wall / p["wall_capacity"]}

def rates(x, p):
    lost = p["loss"] * (x["oven"] - x["room"])
    return {"oven": p["gain"] * x["element"] - lost, "element": (x["power"] - x["element"]) / p["lag"]}

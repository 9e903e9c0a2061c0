def cost(data):
    return 2 * data["level"]

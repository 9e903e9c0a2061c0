def get_reward(data):
    return -(data["next_x"] - 1).square() - data["u"].square()

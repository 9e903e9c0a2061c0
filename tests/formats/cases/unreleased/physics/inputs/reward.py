def get_reward(data):
    return -(data["next_x"] - 2).square()

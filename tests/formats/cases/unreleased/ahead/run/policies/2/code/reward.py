def get_reward(data):
    moved = (data["pump"] - data["previous_pump"]).square()
    return -(data["next_x"] - 1).square() - 0.3 * data["price"] * data["pump"] - 0.1 * moved

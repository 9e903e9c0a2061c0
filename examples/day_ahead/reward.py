def get_reward(data):
    """Euros for one hour. `price` is in no node of the graph, so it is looked for in --data."""
    bill = data["price"] * data["heater"]
    discomfort = (20 - data["next_room"]).relu() + (data["next_room"] - 23).relu()
    return {"bill [EUR]": bill, "discomfort [K h]": discomfort, "reward": -bill - discomfort}

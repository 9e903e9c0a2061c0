# A heated greenhouse, logged every ten minutes. Copy this file and describe your own plant in it.
metadata:
  # What causes what within one step, as `node: [its inputs]`. A network learns each node.
  #   climate is a state, because next_climate is a node: a rollout feeds it back.
  #   weather is an external, because nothing computes it: a rollout is given it at every step.
  graph:
    heater: [climate, weather]                # the controller that ran while the logs were taken
    next_climate: [climate, heater, weather]  # the plant

  # The data file has one array for each variable. `dim` names the variable that a column belongs to, and a variable's
  # columns are listed in the order of its array. Other types are `discrete` and `category`.
  # Give `min` and `max` only for true limits: no prediction or action will pass them.
  columns:
    - air:     {dim: climate, type: continuous}                  # °C
    - soil:    {dim: climate, type: continuous}                  # °C
    - power:   {dim: heater, type: continuous, min: 0, max: 20}  # kW
    - outside: {dim: weather, type: continuous}                  # °C
    - sun:     {dim: weather, type: continuous}                  # W/m²
    - wind:    {dim: weather, type: continuous}                  # m/s

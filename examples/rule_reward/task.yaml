metadata:
  graph:
    next_oven: [oven, burner, fan]
  columns:
    - temperature: {dim: oven, type: continuous}                      # °C
    - gas:         {dim: burner, type: continuous, min: 0, max: 50}   # kW
    - speed:       {dim: fan, type: continuous, min: 0, max: 100}     # %

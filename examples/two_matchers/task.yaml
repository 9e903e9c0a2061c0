metadata:
  graph:
    compressor: [vessel]
    next_vessel: [vessel, compressor, demand]
  columns:
    - pressure: {dim: vessel, type: continuous}                     # bar
    - running:  {dim: compressor, type: category, values: [0, 1]}
    - air_flow: {dim: demand, type: continuous}                     # m³/min

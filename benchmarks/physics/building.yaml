metadata:
  graph:
    next_state: [state, action, external]
  columns:
    - Ti: {dim: state, type: continuous}
    - Ph: {dim: action, type: continuous}
    - Ta: {dim: external, type: continuous}
  data:
    period: 1h
  physics:
    next_state:
      rates: measured.building
      hidden:
        wall: {start: 18, unit: °C}
        supply: {start: 18, unit: kW}
      parameters:
        room_capacity: {start: 50, min: 0, unit: kWh/K}
        wall_conductance: {start: 5, min: 0, unit: kW/K}
        wall_capacity: {start: 200, min: 0, unit: kWh/K}
        heat_loss: {start: 1, min: 0, unit: kW/K}
        gains: {start: 0, unit: kW}
        lag: {start: 1, min: 0, unit: h}

metadata:
  graph:
    next_room: [room, heater, weather]
  columns:
    - air: {dim: room, type: continuous}
    - power: {dim: heater, type: continuous, min: 0, max: 5000}
    - outside: {dim: weather, type: continuous}
  nodes:
    heater: {role: action}
  data:
    period: 10min
  physics:
    next_room:
      rates: house.rates
      hidden:
        wall: {start: 18, unit: °C}
      parameters:
        heat_loss: {start: 500, min: 0, unit: W/K}
        wall_conductance: {start: 100, min: 0, unit: W/K}
        air_capacity: {start: 1e7, min: 0, unit: J/K}
        wall_capacity: {start: 3e6, min: 0, unit: J/K}

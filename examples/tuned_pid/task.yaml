metadata:
  graph:
    heater: [oven, setpoint, integral, gains]
    next_integral: [oven, setpoint, integral]
    next_oven: [oven, heater]
  columns:
    - temperature: {dim: oven, type: continuous}                       # °C
    - target:      {dim: setpoint, type: continuous}                   # °C
    - summed_miss: {dim: integral, type: continuous}                   # K, summed over steps
    - power:       {dim: heater, type: continuous, min: 0, max: 100}   # %
    - kp:          {dim: gains, type: continuous, min: 0.1, max: 20}
    - ki:          {dim: gains, type: continuous, min: 0.005, max: 2}
  expert_functions:
    heater: {node_function: pid.heater}
    next_integral: {node_function: pid.integrate}
  tunable: [gains]

metadata:
  graph:
    next_state: [state, action]
  columns:
    - level: {dim: state, type: continuous, max: 10}
    - pump: {dim: action, type: continuous}
  data:
    period: 4s
  physics:
    next_state:
      rates: measured.tanks
      hidden:
        upper: {start: 5, min: 0, unit: V}
      parameters:
        pump_gain: {start: 0.05, min: 0, unit: 1/s}
        upper_drain: {start: 0.05, min: 0, unit: √V/s}
        lower_drain: {start: 0.05, min: 0, unit: √V/s}
        empty: {start: 0, unit: V}
        rim: {start: 10, min: 0, unit: V}
        weir: {start: 0.25, fixed: true, unit: 1/s}
        caught: {start: 0.5, min: 0, max: 1}

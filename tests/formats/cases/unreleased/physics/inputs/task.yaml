metadata:
  graph:
    u: [x]
    next_x: [x, u, w]
  columns:
    - room: {dim: w, type: continuous}
    - oven: {dim: x, type: continuous}
    - power: {dim: u, type: continuous}
  data: {period: 1s}
  physics:
    next_x:
      rates: oven.rates
      hidden:
        element: {start: 0.5, min: -1}
      parameters:
        loss: {start: 0.1, min: 0, unit: 1/s}
        gain: {start: 2}
        lag: {start: 0.00001, fixed: true, unit: s}

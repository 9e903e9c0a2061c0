metadata:
  graph:
    alarm: [x]
    next_x: [x, w]
  columns:
    - x: {dim: x, type: continuous}
    - w: {dim: w, type: continuous}
    - alarm: {dim: alarm, type: category, values: [0, 1]}

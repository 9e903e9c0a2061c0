metadata:
  graph:
    u: [x]
    next_x: [x, u, w]
  columns:
    - level: {dim: x, type: continuous}
    - load: {dim: w, type: continuous}
    - pump: {dim: u, type: continuous, min: 0, max: 1}
  nodes:
    next_x: {memory: {lags: 1}}

metadata:
  graph:
    u: [x]
    y: [w]
    next_x: [x, u]
  columns:
    - outlet: {dim: x, type: continuous}
    - inlet: {dim: u, type: continuous}
    - weather: {dim: w, type: continuous}
    - room: {dim: y, type: continuous}

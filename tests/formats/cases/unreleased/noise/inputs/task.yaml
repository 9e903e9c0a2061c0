metadata:
  graph:
    y: [x]
    next_x: [x, w]
  columns:
    - upstream: {dim: x, type: continuous}
    - downstream: {dim: x, type: continuous}
    - w: {dim: w, type: continuous}
    - gauge: {dim: y, type: continuous}
    - switch: {dim: y, type: category, values: [0, 1]}
  nodes:
    y: {noise: denoiser}

metadata:
  columns:
  - x0:
      dim: x
      type: continuous
  - x1:
      dim: x
      max: 10
      min: 0
      type: continuous
  - mode:
      dim: mode
      type: category
      values:
      - 0
      - 2
      - 7
  - level:
      dim: level
      max: 3
      min: 0
      num: 4
      type: discrete
  - weather:
      dim: weather
      type: continuous
  - cost:
      dim: cost
      type: continuous
  expert_functions:
    cost:
      node_function: tariff.cost
  graph:
    cost:
    - level
    level:
    - x
    - weather
    mode:
    - x
    next_x:
    - x
    - mode
    - level
    - weather
  nodes:
    level:
      backbone: gru
    next_x:
      memory:
        lags: 2
        latent: 2

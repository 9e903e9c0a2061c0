metadata:
  graph:
    drag: [cart]                    # never logged, so it is hidden: it learns through next_cart
    next_cart: [cart, motor, drag]  # known physics
  columns:
    - speed:      {dim: cart, type: continuous}                       # m/s
    - thrust:     {dim: motor, type: continuous}                      # N
    - resistance: {dim: drag, type: continuous, min: -60, max: 60}    # N; with no data, the bounds set its scale
  expert_functions:
    next_cart: {node_function: physics.newton}

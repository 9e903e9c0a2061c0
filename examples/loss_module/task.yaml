metadata:
  graph:
    next_winding: [winding, load]
    hot_spot: [winding, load]
  columns:
    - temperature: {dim: winding, type: continuous}   # °C
    - current:     {dim: load, type: continuous}      # A
    - peak:        {dim: hot_spot, type: continuous}  # °C
  nodes:
    hot_spot: {loss_type: user_module.upper_quantile}  # in losses.py

# The work of one round of benchmarks/baselines/textbook.py, for timing. The defaults learn a better simulator sooner.
model: {members: 2, candidates: network, memory: none, linear_start: false, mixture: 1, point_masses: false, saturation: false}
transition: {backbone: res, width: 256, depth: 4, activation: relu}
policy: {backbone: res, width: 256, depth: 4, activation: relu}
cloning:
  steps: 0
  batch: 800  # so that a round's 128 steps cover as many rows as its 1024 windows of 100
  weight_decay: 0.0001
  beta_nll: false
free_run: {steps: 0}
adversarial:
  rounds: 5000
  warm_up: 0
  batch: 1024
  horizon: 100
  generator: ppo
  generator_steps: 1
  repeats: 1
  ppo_passes: 2
  lr: 0.00004
  lr_decay: false
  momentum: 0.9
  error_weight: 0.25
  cloning_weight: 0
  ema_decay: 0
  cloning_steps: 128
  cloning_lr: 0.001
  matcher: {backbone: res, width: 256, depth: 4, activation: relu, sample: false, steps: 1, tries: 1, r1_penalty: 0, lr: 0.0006}
  value: {backbone: mlp, width: 256, depth: 4, activation: leakyrelu}
selection: {measure: mae}
run: {bfloat16: true}  # on a GPU; the textbook loop stays in float32

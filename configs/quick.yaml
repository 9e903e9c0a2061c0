# A smoke test: every phase in a few seconds, with frequent checkpoints. Its simulator is not meant for use.
model: {members: 2, most_lags: 4, latent_effort: 0}
transition: {width: 32}
policy: {width: 32}
cloning: {steps: 100, batch: 128, validate_every: 20, validation_rows: 512}
free_run: {steps: 6, batch: 16, horizon: 8, validate_every: 3, validation_windows: 16}
adversarial:
  rounds: 10
  warm_up: 2
  batch: 16
  horizon: 10
  matcher: {width: 32}
  value: {width: 32}
selection: {horizon: 20, quick_every: 2, quick_windows: 8, full_every: 4, full_windows: 32}
run: {checkpoints: 10}

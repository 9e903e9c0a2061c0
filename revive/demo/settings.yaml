# Smaller networks and fewer steps than the defaults, which is enough for this small plant.
# Settings that are not listed keep their defaults. For your own plant, start without this file.
model: {latent_effort: 0}
transition: {width: 64}
policy: {width: 64}
cloning: {steps: 1500}
free_run: {steps: 45, horizon: 32, validate_every: 15, validation_windows: 64}
adversarial:
  rounds: 40
  warm_up: 10
  batch: 32
  horizon: 24
  matcher: {width: 64}
selection: {horizon: 72, quick_windows: 32, full_every: 20, full_windows: 128}

# A smoke test for `revive optimize`: a few seconds with any optimiser. Its policy is not meant for use.
policy: {width: 16}
distances: [0.5, 4]
imitation: {steps: 30}
gradient: {steps: 20, batch: 32, horizon: 8, gamma: 0.9, validations: 2, critic: {width: 16}}
ppo: {steps: 10, batch: 64, horizon: 8, gamma: 0.9, validations: 2, critic: {width: 16}}
sac: {steps: 10, batch: 32, horizon: 8, gamma: 0.9, updates: 4, buffer: 2000, validations: 2, critic: {width: 16}}
tuning: {trials: 12, batch: 16}
mpc: {gradient_steps: 20, generations: 3, samples: 16, rollouts: 8}
verdict: {horizon: 20, rollouts: 32}

# For `ugb learn`: PPO for a small scene with continuous actions, such as mock:ball.
# default_settings fit a behavior of any name. Settings for one go under `behaviors: NAME:`.
default_settings:
  trainer_type: ppo
  max_steps: 40000
  summary_freq: 5000
  time_horizon: 64
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    learning_rate: 0.001
    beta: 0.001
    num_epoch: 5
  network_settings:
    normalize: true
    hidden_units: 64

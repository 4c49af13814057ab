# For models that users bring. It has no presets, so `list` leaves it out.
presets: []
# The last two differ in their default loss: the mean squared error, or the cross-entropy that suits the targets.
tasks: {classification: image_classification, regression: regression, supervised: regression}

recipes:
  reference:
    batch_size: 64
    epochs: 10
    small_data: {least_steps: 200, least_batch_size: 64, most_epochs: 100}
    optimizer: {name: adam, base_rate: 1.0e-3}
  quick:
    extends: reference
    epochs: 3
    small_data: null
  tiny:
    extends: reference
    batch_size: 12
    steps: 5
    small_data: null

# For models that users bring. It has no presets, so `list` leaves it out.
presets: []
tasks: {classification: image_classification, regression: regression}

recipes:
  reference:
    batch_size: 64
    epochs: 10
    optimizer: {name: adam, base_rate: 1.0e-3}
  quick:
    extends: reference
    epochs: 3
  tiny:
    extends: reference
    batch_size: 12
    steps: 5

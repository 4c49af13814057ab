"""The loss, the physics metrics and the files of particle flow."""

"""The recipe fields of each logger, which go under `logging.<name>`."""

from __future__ import annotations

from pydantic import Field

from tf_examples.config.section import Section


class LoggerSettings(Section):
    """The settings of a logger that has none. A logger of your own subclasses this to add some."""


class WandbSettings(LoggerSettings):
    """Weights & Biases. The key, the server and offline mode come from its own variables, such as `WANDB_MODE`."""

    project: str | None = None
    """The project. By default it is `WANDB_PROJECT`, or else `tf-examples`."""
    entity: str | None = None
    """The user or team that owns the project."""
    name: str | None = None
    """The run's name. By default it is the name of the run folder."""
    tags: list[str] = Field(default_factory=list)
    """The run's tags."""


class MlflowSettings(LoggerSettings):
    """MLflow. The server and its credentials come from its own variables, such as `MLFLOW_TRACKING_URI`."""

    experiment: str | None = None
    """The experiment, which is created if needed. By default it is `MLFLOW_EXPERIMENT_NAME`, or else `tf-examples`."""
    name: str | None = None
    """The run's name. By default it is the name of the run folder."""

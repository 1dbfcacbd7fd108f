"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from cineloop.errors import InputError
from cineloop.inference.model import Model, read_model


class ServedModel:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return pd.DataFrame(self.model.predict(model_input))
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(path: str) -> ServedModel:
    """MLflow looks for this name."""
    return ServedModel(read_model(Path(path)))

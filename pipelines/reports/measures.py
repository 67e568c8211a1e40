"""How measures of quality are named and written."""

from incdt_core.models.description import decimal_text, number_text

TITLES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "poisson_deviance": "Poisson deviance",
    "tweedie_deviance": "Tweedie deviance",
    "gamma_deviance": "gamma deviance",
    "quantile_loss": "quantile loss",
    "coverage": "coverage",
    "interval_coverage": "coverage of 90% intervals",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "kappa": "kappa",
    "temporal_kappa": "temporal kappa",
}


def capitalised(title: str) -> str:
    """Unlike `str.capitalize`, it leaves AUC as it is."""
    return title[0].upper() + title[1:]


def measure_text(value: float | None) -> str:
    if value is None:
        return "undefined"
    return number_text(value) if abs(value) >= 100 or 0 < abs(value) < 1e-4 else decimal_text(value, 4)

"""One training and one evaluation. Nothing here knows of Optuna or SQL."""

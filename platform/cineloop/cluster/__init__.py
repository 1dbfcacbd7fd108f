"""The only code that imports Ray or Optuna."""

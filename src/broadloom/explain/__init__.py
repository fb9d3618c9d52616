"""Why a model predicts what it does: Shapley values, importance, partial dependence and weights."""

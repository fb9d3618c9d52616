"""The default model: an ensemble of small networks whose features and training are chosen for each table.

`architecture.Auto` holds what a user may set, and `config` what was tuned. `learner` runs these steps:

1. `features` chooses the feature columns: target encodings, crosses, linear scores.
2. `search` tries `presets` on validation folds. Each such run is one of the `trials`.
3. `selection` picks a mixture of the presets, which `search` then trains on all rows.

`members` trains presets, once `scaling` has fitted them to the table. What a member is made of is up to its kind, in
`kinds`; today's is the `network` trained by `muon`. Under a time limit, `time_budget` decides what there is time for,
and `fallbacks` first trains models to fall back on, among them the `linear_fallback`.
"""

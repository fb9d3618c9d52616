"""The tuned constants of the default model: its features, presets, search and selection, and each effort.

They were tuned together, on rows held out of the training files of 34 public tables. After changing one, run
`benchmarks/suite.py`. The constants of one kind of member stand with that kind, and those of the cross search, which
other models use too, in `columns.cross_search`.
"""

from dataclasses import dataclass, replace

from broadloom.auto.presets import InputScales, Preset, Round, SearchPlan


@dataclass(frozen=True)
class FeatureConfig:
    """Which feature columns a table gets. The totals bound the first layer's width, which is most of a step's cost."""

    # Piecewise-linear encodings of numbers.
    max_bins: int = 12
    """For one number: enough to follow a step or a bend."""
    total_bins: int = 320
    """For all numbers together."""
    max_binned_numbers: int = 64
    """Among more, only those that explain most get bins, so that each still has a few."""
    min_bins: int = 2
    """What even the smallest table allows a number."""
    rows_per_bin: int = 100
    """So many distinct rows allow one bin more. Bins with fewer would fit noise."""

    # One-hot inputs of categories and lists.
    few_values: int = 12
    """A column with no more values is all one-hot. A larger one also gets a target encoding or a linear score."""
    usual_one_hots: int = 16
    """The commonest values of a category that get an input of their own. The target encoding covers the others."""
    usual_list_one_hots: int = 64
    """The same for a list, whose linear score cannot show how its values interact."""
    rows_per_one_hot: int = 2000
    """A large table supports more: one for each so many distinct rows."""
    max_one_hots: int = 128
    """For one column, however large the table."""
    total_one_hots: int = 512
    """For all columns together."""
    min_one_hots: int = 4
    """What each column may have in spite of the total."""
    rare_value_divisor: int = 200
    """Beside a target encoding, a value needs one in so many rows for a one-hot input."""
    rare_value_rows: tuple[int, int] = (2, 20)
    """The range for that number of rows: one row teaches nothing, and 20 are enough for a weight."""
    count_multiple: int = 4
    """Numbers of bins and one-hots are rounded up to this, so that a few more rows seldom need a new compilation."""

    # Target encodings.
    max_signals: int = 12
    """For one encoding. More classes are encoded by this many random mixtures of them."""
    total_encoded_inputs: int = 192
    """For all encodings together. With many columns, each gets fewer signals."""
    total_table_values: int = 2_000_000
    """In the lookup tables of all categories, for one fold. It bounds the vocabularies, and so the memory."""

    # Crosses.
    max_crossed_outputs: int = 3
    """With more classes, each cross is many noisy inputs, and they do more harm than good."""
    coarse_bins: int = 32
    """A number is crossed in this many quantile bins, which leaves several rows in a cell."""
    fine_bins: int = 96
    """It is also tried in this many, which suits coordinates in a large table."""
    exact_bins: int = 1024
    """This many stand for a number's exact values, which matter for prices and codes."""
    min_search_seconds: float = 3.0
    """With less time left, the cross search would take it from the networks."""

    # Seasons, after a split by time.
    max_seasons: int = 3
    """The cycles that an entity is crossed with: those of one date column."""
    seasonal_smoothing: float = 0.3
    """Light, since a week has only one row for each earlier year, and that row says much."""
    seasonal_margin: int = 2
    """Cells that average fewer than this many times `min_count` rows are often dropped, and get coarser ones too."""
    min_days_for_day_of_month: int = 90
    """Over fewer months, the day of the month would only tell dates apart."""

    # Linear scores of text and lists.
    max_score_outputs: int = 32
    """Each one costs a regression for every fold."""
    penalty_rows: int = 6000
    """Enough rows to choose a penalty on."""
    penalty_batch_values: int = 500_000
    """Of those rows' words, so many are encoded at a time, to bound the memory."""
    rows_to_trust_penalty: int = 2000
    """A part of a smaller table tends to ask for too much penalty, so such a table gets a second score with less."""
    second_penalty_divisor: int = 6
    """How much less."""


@dataclass(frozen=True)
class ScalingConfig:
    """How a preset is adapted to the size of a table."""

    reference_rows: int = 20_000
    """The presets' numbers are for a table of this size."""
    step_exponent: float = 0.6
    """Steps grow with this power of the rows, so a larger table is passed over fewer times."""
    min_step_fraction: float = 0.15
    """However small the table, a member takes this fraction of its preset's steps."""
    long_run_steps: int = 1000
    """Over a longer run the same rates would only add noise and forget the start, so they are lowered."""
    stretch_rate_exponent: float = 0.75
    """Where `epochs` stretches a preset, its learning rate falls by this power of the stretch, or it would overfit."""
    stretch_decay_exponent: float = 0.5
    """Its decays fall by this smaller power, which leaves it more regularised."""

    usual_batch: int = 512
    """Muon's cost is the same for any batch, so a smaller one would mostly pay for that."""
    min_batch: int = 32
    """Smaller batches are too noisy."""
    min_steps_per_epoch: int = 4
    """A small table gets a batch that allows this many."""
    large_table_rows: int = 200_000
    """A table with more has steps to spare."""
    large_table_batch: int = 1024
    """Its batch, which is quicker for each row."""

    warmup: float = 0.15
    """The fraction of its steps in which a member's rate rises from 0. It then falls to 0 in a straight line."""
    history_points: int = 8
    """How often a trial is scored for the history, at most. Scoring takes time, and decides nothing."""


@dataclass(frozen=True)
class SearchConfig:
    """How much the search over presets spends, and which of its networks become members."""

    many_inputs: int = 600
    """With more, trials are costly, and get fewer folds in proportion."""
    min_folds_for_many_inputs: int = 2
    """One fold alone would choose by noise."""
    scoring_only_rounds: int = 2
    """A run that is only wanted for its score leaves out the later, costliest rounds."""
    huge_table_rows: int = 2_000_000
    """From this many rows, members hardly differ, and half as many are enough."""
    members_at_once: int = 2
    """Members are added and dropped in pairs, which keep two cores busy."""
    min_final_progress: float = 0.5
    """A final member that was cut short before this fraction of a trial's steps is worse than the trial."""
    main_preset_fraction: float = 0.25
    """In a large table, the trials of a preset with more than this fraction of the picks join its members."""
    max_joining_trials: int = 2
    """For each preset. More would slow prediction for little gain."""


@dataclass(frozen=True)
class SelectionConfig:
    """How the mixture of presets is picked."""

    max_excess_loss: float = 0.2
    """A candidate that is worse than the best by a larger fraction can help the mean only by chance."""
    max_values: int = 200_000
    """Rows times outputs. More validation rows would slow the choice, and not change it."""
    min_rows: int = 256
    """However many classes there are, the choice may rest on this many rows."""


@dataclass(frozen=True)
class TimeConfig:
    """How a time limit is spent, and the size of the linear model that it may fall back on."""

    trial_fraction: float = 0.6
    """Of the remaining time, what a round of trials may take. The final members need the rest."""
    max_squeeze: float = 1.25
    """A network that is hurried through its schedule in this many times less time is still sound."""
    min_fraction_trained: float = 0.5
    """One that had less of a sound training is nothing to fall back on."""

    compile_seconds: float = 1.0
    """A guess for two cores, until a round has shown it."""
    multiplications_per_second: float = 2e10
    """Likewise."""
    inputs_that_double_compiling: int = 2000
    """With this many inputs, setting members up and compiling take twice as long."""

    linear_sample_values: int = 2_000_000
    """Rows times inputs of the linear model's sample, which is then fitted in a fraction of a second."""
    linear_min_rows: int = 2000
    """However many inputs there are. Fewer rows could not screen them."""
    linear_max_inputs: int = 200
    """It keeps no more, since solving takes time in proportion to their cube."""
    linear_rows_per_input: int = 20
    """With this many rows for each input, screening would only lose useful ones."""
    screening_rounds: int = 4
    """Each round finds inputs that the stronger ones had hidden."""
    screening_signals: int = 12
    """More classes are screened by this many mixtures of them."""


@dataclass(frozen=True)
class Effort:
    """What one value of the option `effort` stands for."""

    plan: SearchPlan
    max_crosses: int
    validation_rows: int
    """Each preset is tried on as many folds as hold this many rows."""
    max_validation_folds: int
    """But on no more folds than this."""


FEATURES = FeatureConfig()
SCALING = ScalingConfig()
SEARCH = SearchConfig()
SELECTION = SelectionConfig()
TIME = TimeConfig()

# The short presets run from heavy regularisation, which suits noisy tables, to none.
STRICT = Preset(
    "strict",
    seed_key="strict",
    steps=180,
    learning_rate=0.03,
    weight_decay=0.07,
    scale_decay=0.04,
    dropout=0.4,
    input_scales=InputScales(bins=0.5, categories=0.35, crosses=0.2, screens_numbers=True),
)
CAREFUL = Preset(
    "careful",
    seed_key="careful",
    steps=160,
    learning_rate=0.05,
    weight_decay=0.05,
    scale_decay=0.025,
    dropout=0.22,
    input_scales=InputScales(bins=0.7, categories=0.7, crosses=0.22, screens_numbers=True),
)
SHORT = Preset(
    "short",
    seed_key="short",
    steps=170,
    learning_rate=0.04,
    weight_decay=0.033,
    scale_decay=0.007,
    dropout=0.02,
    input_scales=InputScales(bins=1.0, categories=0.7, crosses=0.25),
)
MEDIUM = Preset(
    "medium",
    seed_key="medium",
    steps=340,
    learning_rate=0.036,
    weight_decay=0.024,
    scale_decay=0.004,
    dropout=0.0,
    input_scales=InputScales(bins=1.0, categories=0.75, crosses=0.6),
)

# The long and the wide presets pay only on tables with little noise. Each comes with more weight decay and with less.
LONG_DAMPED = Preset(
    "long and damped",
    seed_key="long and damped",
    steps=750,
    learning_rate=0.026,
    weight_decay=0.025,
    scale_decay=0.004,
    dropout=0.03,
    input_scales=InputScales(bins=1.0, categories=0.6, crosses=0.25, screens_numbers=True),
)
LONG = Preset(
    "long",
    seed_key="long",
    steps=750,
    learning_rate=0.031,
    weight_decay=0.012,
    scale_decay=0.004,
    dropout=0.0,
    input_scales=InputScales(bins=1.0, categories=0.7, crosses=0.25),
)
WIDE_DAMPED = Preset(
    "wide and damped",
    seed_key="wide and damped",
    steps=700,
    learning_rate=0.035,
    weight_decay=0.025,
    scale_decay=0.002,
    dropout=0.0,
    input_scales=InputScales(bins=0.4, categories=0.6, crosses=0.05),
    hidden=(128, 128, 128),
    relative_cost=3,
)
WIDE = Preset(
    "wide",
    seed_key="wide",
    steps=700,
    learning_rate=0.035,
    weight_decay=0.014,
    scale_decay=0.003,
    dropout=0.0,
    input_scales=InputScales(bins=1.0, categories=0.7, crosses=0.2),
    hidden=(128, 128, 128),
    relative_cost=3,
)

FALLBACK = replace(SHORT, name="first short", seed_key="first short")
"""What a time limit trains first. It is quick, and never far from the best."""
BY_HAND = replace(SHORT, dropout=0.0)
"""The shape and the first weights of members that the user's own options train."""

_SHORT_ROUND = Round((STRICT, CAREFUL, SHORT, MEDIUM))
_UNVALIDATED = (CAREFUL, SHORT)
"""The middle of the range, since nothing can tell how noisy the table is."""

EFFORTS = {
    "fast": Effort(
        SearchPlan(rounds=(_SHORT_ROUND,), n_members=2, unvalidated=_UNVALIDATED),
        max_crosses=8,
        validation_rows=600,
        max_validation_folds=2,
    ),
    "normal": Effort(
        SearchPlan(
            rounds=(
                _SHORT_ROUND,
                Round((LONG_DAMPED, LONG), min_lead=0.01, min_gain=0.3),
                Round((WIDE_DAMPED, WIDE), min_lead=0.06, min_gain=0.4),
            ),
            n_members=6,
            unvalidated=_UNVALIDATED,
        ),
        max_crosses=10,
        validation_rows=3000,
        max_validation_folds=4,
    ),
    "best": Effort(
        SearchPlan(
            rounds=(
                _SHORT_ROUND,
                Round((LONG_DAMPED, LONG), min_lead=-0.01, min_gain=0.1),
                Round((WIDE_DAMPED, WIDE), min_lead=-0.01, min_gain=0.3),
            ),
            n_members=16,
            unvalidated=_UNVALIDATED,
        ),
        max_crosses=16,
        validation_rows=8000,
        max_validation_folds=4,
    ),
}

"""The thresholds of type inference, by the question that they settle.

A change here affects new training only: a saved model holds the decisions, and never infers again. The sizes of
samples stand beside the code that draws them, and the thresholds that prediction also uses are in `parse.evidence`.
"""

# What may a schema store?

MIN_PUBLIC_ROWS = 3
"""A value in fewer rows may be private, so a schema holds no trace of it."""
MAX_UNPARSABLE_DIGESTS = 50
"""A column has only a few recurring words for "no value". This bounds the size of a model's file."""
MAX_CANONICAL_FORMS = 10_000
"""Bounds the size of a model's file. Categories that had variants are kept first."""

# Does a column hold numbers, dates or durations?

MIN_NUMBER_FRACTION = 0.4
"""From here on a column is worth parsing as numbers. The thresholds below then judge its other values."""
MIN_DATE_FRACTION = 0.6
"""Text rarely parses as a date or a duration by chance, so a clear majority is enough."""
MIN_UNIT_FRACTION = 0.95
"""Of the values with a unit, this fraction must have the same one. The others are typos, and are not read."""
MIN_CURRENCY_FRACTION = 0.95
"""Of the cells with a currency, this fraction must have the same one. Otherwise the column mixes several."""

# Are the words among numbers unparsable values, or is the column one of categories?

NUMBERS_PER_UNPARSABLE = 50
"""One unparsable value for so many numbers is a typo in any column."""
FEW_UNPARSABLE = 3
"""A short column may have this many, which would be a large fraction of it..."""
NUMBERS_PER_FEW_UNPARSABLE = 4
"""...provided that it has this many numbers for each."""
MAX_SCALE_VALUES = 20
"""A rating scale has no more distinct numbers. Beyond this they are measurements, beside which words are no levels."""
MAX_PLACEHOLDER_WORDS = 5
"""Among measurements, so few distinct words are placeholders such as `unknown`, however often they occur."""
MEASUREMENTS_PER_UNPARSABLE = 10
"""Among measurements, words of any variety are unparsable values if there are this many numbers for each."""
NUMBERS_PER_LETTER_CODE = 2000
"""A code such as `V57` is no typo, so even one for so many numbers makes the numbers codes too."""

# Are numbers dates?

RECENT_SERIALS = (36_526, 49_310)
"""The years 2000 to 2034, as a spreadsheet counts days. A wider range would catch too many salaries and prices."""
MIN_SERIAL_ROWS = 10
"""Fewer numbers can all lie in that range by chance."""
COMPACT_DAYS = (1900_01_01, 2100_12_31)
"""The range of dates that are written like 20241231."""
COMPACT_MONTHS = (1950_01, 2100_12)
"""The range of months that are written like 202412."""
MIN_COMPACT_MONTHS = 12
"""So many distinct six-digit numbers do not all end in 01 to 12 by chance. Under a name for a time, fewer will do."""
RECENT_SECONDS = (6e8, 4e9)
"""From 1989 to 2096. Under a name for a time, these are timestamps, and not ids, however long they are."""

# Are whole numbers amounts, or codes?

SMALL_NUMBER = 100
"""Numbers below this are ages, hours, ratings and the like, whose order matters."""
MIN_ROWS_PER_CODE = 3
"""On average. Numbers that recur less teach nothing as categories."""
MAX_COUNT = 1000
"""Below this, numbers that fill much of their range are counts or ratings..."""
MIN_COUNT_FILL = 0.25
"""...and this is how much. Codes leave wide gaps."""
MAX_ROUND_FRACTION = 0.5
"""Amounts are often multiples of 5, and codes one time in five."""
MIN_YEAR = 1000
"""Numbers are years if they all have four digits..."""
LAST_YEARS = (1800, 2100)
"""...and the largest lies in this range."""
MIN_LONG_CODE = 10_000
"""Numbers of five or more digits, all of one length, are like postcodes..."""
MIN_ROWS_PER_LONG_CODE = 5
"""...if each recurs this often on average."""
MIN_ROUGHNESS = 0.5
"""Codes differ wildly in frequency from their neighbours. Roughness is 0 for a flat histogram, and nears 1."""
MIN_ROUGH_VALUES = 5
"""A histogram of fewer values has no shape to judge."""
TOP_CODES = 10
"""A few codes are far commoner than the rest: so many of them..."""
MIN_TOP_CODES_FRACTION = 0.08
"""...have more than this fraction of the rows."""
MIN_TOP_CODE_ROWS = 30
"""If even the commonest number has fewer rows, a rough histogram could be chance."""
MIN_ROWS_FOR_PADDING_TYPOS = 50
"""In a shorter column, even one or two cells with leading zeros make it a column of codes."""
MIN_ID_SPREAD = 1.2
"""The largest number over the smallest. Nanoseconds since 1970 lie within a fifth of each other; random ids do not."""
MIN_FRACTION_KEPT_BY_FLOATS = 0.9
"""If fewer of the distinct numbers stay distinct as floats, only categories can tell them apart."""

# Does a column identify rows?

MAX_DISTINCT_FRACTION = 0.95
"""If more of a column's values are distinct, nothing learnt from one row carries over to another."""
MIN_IDENTIFIER_ROWS = 20
"""In a smaller table, values that do not recur show nothing."""
MIN_COUNTER_ROWS = 1000
"""A run of numbers may be a real feature, such as an age. Without a name for a counter, it must be this long."""

# Are short texts the names and addresses of people?

MAX_ADDRESS_WORDS = 12
"""A full postal address has about this many words. Longer cells are prose, whatever they hold."""
MAX_ADDRESS_LENGTH = 200
"""No address has more characters, and matching the patterns against longer cells would be slow."""
MAX_NAME_WORDS = 3.5
"""Names average fewer words. Longer cells of rare words are text, of which a model keeps only the words that recur."""
MIN_PATTERN_FRACTION = 0.85
"""The cells that must look like names or addresses. The rest allows for `Unknown` and for careless typing."""
MIN_WORD_ROWS = 3
"""A word can teach a model something once it is in this many rows."""
MIN_RECURRING_FRACTION = 0.2
"""In titles and reviews well over half of the words recur. Below this fraction, there is nothing to learn from."""
MAX_FIRST_ALSO_LAST_FRACTION = 0.3
"""Few first names are also surnames, whereas a word that opens one title often closes another."""

# Is a column free text?

MIN_TEXT_WORDS = 1.5
"""Cells that mostly differ are text from this many words on average. With fewer, most are a single word."""
SOME_PHRASES = 30
"""Beyond so many distinct phrases, their words may teach more than the phrases do as categories..."""
MIN_WORDS_OF_SOME_PHRASES = 4.0
"""...if they average this many words."""
MANY_PHRASES = 100
"""Beyond so many, each is rare enough..."""
MIN_WORDS_OF_MANY_PHRASES = 1.8
"""...that this many words will do."""

# Do cells hold lists?

MIN_BRACKETED_FRACTION = 0.9
"""A program that writes lists in brackets writes them all so."""
MIN_JOINED_FRACTION = 0.1
"""The cells that must have the separator. It is low, as most cells of a list column may hold one item."""
MAX_ITEM_SPACES = 2
"""On average. Longer items are phrases."""
MAX_PHRASE_ITEMS = 30
"""So few distinct phrases are the options of a multiple-choice question."""
ITEMS_PER_BAR_LIST = 4
"""A bar is rare in prose, so lists of varying length may have this many distinct items for each distinct cell."""

# Does letter case matter in categories?

MANY_IDS = 200
"""Beyond so many distinct values, single words with digits are ids, whose case is kept."""
MIN_ODDLY_CASED_IDS = 20
"""With fewer values, odd capitals are more likely to be names such as `iPhone`."""
MIN_VARIANT_FRACTION = 0.2
"""A variant with less than this fraction of its value's rows is a typo."""
SHORT_ID_LENGTH = 4
"""Ids this short often differ by case alone, as `aB3x` and `ab3x`."""
MAX_BOOLEAN_VALUES = 8
"""Enough for false and true in every mixed form, or with a few other values such as `maybe`."""

# How are dates written?

MIN_SHORT_MONTH_FRACTION = 0.9
"""`Mar-24` could also be a code, so nearly all cells must be like it."""
MAX_SHORT_YEARS = 24
"""With more distinct numbers from 1 to 31, the 24 in `Mar-24` is a day. Few tables span the years 2001 to 2031."""
YEARS_AHEAD = 10
"""How far in the future a two-digit year can lie. A date of birth cannot at all."""
YEARS_AHEAD_IF_DUE = 50
"""The same under a name such as `maturity`, since loans and leases run for decades."""
YEARS_BEHIND = 20
"""The century of two-digit years may end this long ago, to keep a run such as 1925 to 2010 whole."""

# Is a later `12%` read as 0.12 or as 12?

PERCENT_MIDPOINT = 10
"""The two scales differ by a factor of 100, so this many times training's largest value is halfway between them."""
MIN_PROPORTION_FRACTION = 0.75
"""Numbers without a sign are proportions if this fraction of them is no more than 1."""
MAX_PROPORTION = 10
"""Otherwise numbers up to this may be either: growth as a proportion, or interest in percentage points."""
OUT_OF_RANGE_FACTOR = 2
"""A later percentage is then a proportion if it exceeds training's largest value by this factor, and as a proportion
is within this factor of the smallest."""

# Is a number such as -9999 a sentinel? A distance is how far it lies beyond the other numbers, in multiples of their
# range. A price can be 999, and a capped amount 99999, so a positive sentinel must be farther off than a negative one.

SENTINEL_DISTANCE = {"negative": 2.0, "positive": 10.0}
"""Enough for a value in a single row."""
RECURRING_SENTINEL_DISTANCE = {"negative": 0.25, "positive": 2.0}
"""Enough for a value that recurs..."""
RECURRING_SENTINEL_ROWS = 3
"""...in this many rows, which an outlier seldom does."""
COMMON_SENTINEL_DISTANCE = 0.5
"""Enough for a value of either sign that is common..."""
COMMON_SENTINEL_FRACTION = 0.02
"""...with this fraction of the rows."""
SENTINEL_SPIKE = 5
"""Even among the other numbers, a negative sentinel shows by being this many times commoner than any of them."""
MAX_FRACTION_ENDING_IN_NINE = 0.3
"""Where more numbers end in 9 they are prices, and so is 999."""
IMPOSSIBLE_FACTOR = 10
"""A later label that looks like a sentinel, and is this many times training's largest, is taken for one."""
MIN_UNSEEN_POSITIVE_SENTINEL = 9999
"""Below this, a positive label that training never saw may well be real."""
MAX_UNSEEN_NEGATIVE_SENTINEL = -999
"""From this down, a label is a sentinel if training had no negative one."""

# Is the target numbers, or class labels?

MAX_INTEGER_CLASSES = 20
"""Ratings and grades have no more."""
MIN_ROWS_PER_CLASS = 3
"""On average. Whole numbers that recur less are amounts in a small table."""
MAX_CLASSES_PER_ROW = 0.8
"""With more, the target is an identifier."""
ROWS_PER_UNPARSABLE_LABEL = 50
"""Among numeric labels, one word in so many rows is a typo, and not a class."""
ABBREVIATION_LENGTHS = range(2, 6)
"""Beside labels of so many capitals, such as `EU` and `APAC`, `NA` is a class."""

# Is the last row a total?

MIN_TOTAL_TERMS = 3
"""With fewer positive numbers above it, a value can equal their sum by chance."""
MIN_TOTAL_TERMS_ALONE = 20
"""Unless most columns end in their sums, those that do need this many terms together."""

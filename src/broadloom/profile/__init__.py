"""What training records about its rows, for the reports and explanations of a model that holds none of them.

- `training_profile`: `Model.profile`, the distribution of each column, and the made-up reference rows drawn from it.
- `leaks`: `Model.leaks`, the columns that give the target away. The tests themselves are the task's.
- `bins`: histogram bins and ranks of typed columns, which reports use too.
"""

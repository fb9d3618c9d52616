"""Vowpal Wabbit: python wabbit.py train ROWS MODEL, or python wabbit.py test ROWS MODEL (prints the log-loss)."""

import sys

from vowpalwabbit import Workspace

mode, rows, model = sys.argv[1:]
train = ["--ftrl", "--ftrl_alpha", "0.05", "--ftrl_beta", "1", "-b", "22", "-f", model]
options = train if mode == "train" else ["-t", "-i", model]
workspace = Workspace(arg_list=["-d", rows, "--loss_function", "logistic", "--quiet", *options])
workspace.run_parser()
print(workspace.get_sum_loss() / workspace.get_weighted_examples())
workspace.finish()

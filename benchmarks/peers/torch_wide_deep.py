"""The click model in PyTorch on a GPU: python torch_wide_deep.py BATCH. Prints its rows a second.

Its rows are on the GPU already and its 26 tables are one. The quicker of sparse and dense gradients counts.
"""

import json
import sys
import time

import torch

BUCKETS, IDS, NUMBERS, ROWS = 100_000, 26, 13, 1 << 20


def rate(batch, sparse):
    with torch.device("cuda"):
        deep, wide = (torch.nn.Embedding(IDS * BUCKETS, dim, sparse=sparse) for dim in (8, 1))
        sizes = (NUMBERS + 8 * IDS, 128, 64)
        hidden = [part for i in (0, 1) for part in (torch.nn.Linear(sizes[i], sizes[i + 1]), torch.nn.ReLU())]
        network = torch.nn.Sequential(*hidden, torch.nn.Linear(64, 1))
        ids = (BUCKETS ** torch.rand(ROWS, IDS)).long() - 1 + BUCKETS * torch.arange(IDS)
        numbers, labels = torch.randn(ROWS, NUMBERS), (torch.rand(ROWS) < 0.3).float()
    tables = torch.optim.Adagrad([deep.weight, wide.weight], 0.02)
    layers = torch.optim.Adagrad(network.parameters(), 0.02, foreach=True)

    def train(steps):
        for step in range(steps):
            rows = slice(step * batch % ROWS, step * batch % ROWS + batch)
            logits = network(torch.cat([numbers[rows], deep(ids[rows]).flatten(1)], 1)) + wide(ids[rows]).sum(1)
            torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels[rows]).backward()
            for optimizer in (tables, layers):
                optimizer.step()
                optimizer.zero_grad()
        torch.cuda.synchronize()

    train(50)
    start = time.perf_counter()
    train(1000)
    return 1000 * batch / (time.perf_counter() - start)


print(json.dumps({"rate": max(rate(int(sys.argv[1]), sparse) for sparse in (True, False))}))

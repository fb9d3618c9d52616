"""A wide network in PyTorch with fused Adam: python torch_wide.py INPUTS WIDTH BATCH. Prints its rows a second."""

import json
import sys
import time

import torch

inputs, width, batch = map(int, sys.argv[1:])
hidden = [part for size in (inputs, width, width) for part in (torch.nn.Linear(size, width), torch.nn.ReLU())]
network = torch.nn.Sequential(*hidden, torch.nn.Linear(width, 1))
optimizer = torch.optim.Adam(network.parameters(), fused=True)
x, y, rates = torch.randn(100, batch, inputs), torch.randn(100, batch, 1), []
for _ in range(4):
    start = time.perf_counter()
    for rows, labels in zip(x, y, strict=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(network(rows), labels).backward()
        optimizer.step()
    rates.append(100 * batch / (time.perf_counter() - start))
print(json.dumps({"rate": max(rates)}))

"""The loop of own_loop.py in PyTorch. Arguments: the case as JSON, and the number of threads."""

import itertools
import json
import sys

import torch
from own_loop import made_up, report

case = json.loads(sys.argv[1])
torch.set_num_threads(int(sys.argv[2]))
torch.manual_seed(0)
features, classes = map(torch.from_numpy, made_up(case))
layers = [layer for sizes in itertools.pairwise(case["widths"]) for layer in (torch.nn.Linear(*sizes), torch.nn.ReLU())]
network = torch.nn.Sequential(*layers[:-1])
if case["optimizer"] == "adam":
    optimizer = torch.optim.Adam(network.parameters(), 0.01, fused=True)
else:
    optimizer = torch.optim.SGD(network.parameters(), 0.01)


def epoch():
    total = right = 0
    order = torch.randperm(len(classes))
    for x, labels in zip(features[order].split(case["batch"]), classes[order].split(case["batch"]), strict=True):
        optimizer.zero_grad()
        logits = network(x)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
        right += (logits.argmax(1) == labels).sum().item()
    return total / len(classes), right / len(classes)


report(case, epoch)

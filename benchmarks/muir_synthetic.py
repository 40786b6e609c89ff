"""MUiR's synthetic check: 30 regressions in three groups, each with too few rows to learn alone."""

import math
import statistics

import torch
import typer
from torch import nn

from benchmarks import common
from fairseq_ext.methods.muir import Plan, Sharing, reparameterise

METHODS = {"single tasks": None, "random selection": "random", "MUiR": "learned"}
GROUPS, TASKS, INPUTS = 3, 30, 20


def error(
    method: str, seed: int, generations: int = 400, steps: int = 100, rate: float = 0.001
) -> float:
    """The mean of the tasks' test RMSE, at the generation that is best on the validation rows."""
    torch.manual_seed(seed)
    directions = nn.functional.normalize(torch.randn(GROUPS, INPUTS), dim=1)
    truth = directions.repeat_interleave(TASKS // GROUPS, 0) * 8 ** torch.rand(TASKS, 1)
    train, valid, test = (torch.empty(TASKS, rows, INPUTS).uniform_(-1, 1) for rows in (10, 5, 50))
    model = nn.Linear(INPUTS, TASKS, bias=False)  # a row for each task, and a block for each row
    everything, pool = nn.ModuleList([model]), None
    if (selection := METHODS[method]) is not None:
        stop = generations * 3 // 4 * steps
        plan = Plan(generation=steps, stop=stop, rate=10 * rate, selection=selection, seed=seed)
        pool = reparameterise(model, Sharing((1, INPUTS), context=1, challengers=4), plan)
        everything.append(pool)

    def squared_errors(inputs: torch.Tensor) -> torch.Tensor:
        return (inputs @ (model.weight - truth)[..., None]).square().mean((1, 2))

    optimizer, best = (
        torch.optim.Adam(everything.parameters(), rate, fused=True),
        (math.inf, math.inf),
    )
    for _ in range(generations):
        everything.train()
        for _ in range(steps):
            optimizer.zero_grad()
            squared_errors(train).sum().backward()
            optimizer.step()
            if pool is not None:
                pool.step(optimizer)
        everything.eval()
        on_valid, on_test = (squared_errors(rows).sqrt().mean().item() for rows in (valid, test))
        best = min(best, (on_valid, on_test))
    return best[1]


def main(seeds: int = 5) -> None:
    torch.set_num_threads(1)
    errors = {method: [error(method, seed) for seed in range(seeds)] for method in METHODS}
    alone = statistics.median(errors["single tasks"])
    rows = [
        [method, common.spread(each, 3), f"{statistics.median(each) / alone:.3f}"]
        for method, each in errors.items()
    ]
    common.print_markdown(["", "Test RMSE, median and range", "Of the single tasks'"], rows)


if __name__ == "__main__":
    typer.run(main)

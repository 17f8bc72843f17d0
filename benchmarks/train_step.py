"""Times a PRISM training step at the paper's size: 17 + 2 features, 48 steps, hidden 128, 256 prototypes.

    python benchmarks/train_step.py [--batch 256] [--authors PATH] [--json]

PATH is a copy of github.com/yhzhu99/PRISM, which needs einops. Each implementation runs in a process of
its own, so that its peak memory is its own.
"""

import argparse
import json
import multiprocessing
import resource
import runpy
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from fedsim.compute import repeatable

STEPS, HIDDEN, PROTOTYPES = 48, 128, 256
CATEGORIES = (2, 8, 12, 13, 12)  # the authors' five one-hot features, beside 12 numbers
NUMBERS, STATIC = 12, 2
MISSING = 0.7


def fedsim_step(size: int, device: torch.device) -> Callable[[], object]:
    from fedsim.clients.learners.gradient import Trainer
    from fedsim.core.samples import Samples
    from fedsim.core.schema import Feature, Schema
    from fedsim.models.prism.settings import PrismSettings

    random = np.random.default_rng(0)
    features = [Feature(name="category", categories=tuple(map(str, range(count)))) for count in CATEGORIES]
    number = Feature(name="number")
    schema = Schema(series=(*features, *[number] * NUMBERS), static=(number,) * STATIC, max_length=STEPS)
    codes = random.integers(CATEGORIES, size=(size, STEPS, len(CATEGORIES)))
    series = np.concatenate([codes, random.normal(size=(size, STEPS, NUMBERS))], axis=2).astype(np.float32)
    series[random.random(series.shape) < MISSING] = np.nan
    static = random.normal(size=(size, STATIC)).astype(np.float32)
    times = np.tile(np.arange(STEPS, dtype=np.float32), (size, 1))

    settings = PrismSettings(name="prism", preset="paper", batch_size=size)
    model = settings.build(schema).to(device)
    measured = model.inputs.measure(Samples(series, static, times, np.full(size, STEPS)))
    for scaler in model.inputs.scalers.values():
        scaler.spread.fill_(1)
    model.prototypes.place(random.normal(0, 0.3, (PROTOTYPES, len(schema.features))))
    batch, labels = model.inputs.encode(measured), (torch.rand(size, device=device) < 0.13).float()
    trainer = Trainer(model, settings)
    return lambda: trainer.epoch(batch, labels)


def authors_step(size: int, device: torch.device, path: Path) -> Callable[[], object]:
    network = runpy.run_path(str(path / "prism.py" if path.is_dir() else path))["ATCare"]
    width = sum(CATEGORIES) + NUMBERS
    encoder = network(STEPS, HIDDEN, STATIC, width, torch.randn(PROTOTYPES, width + STATIC)).to(device)
    head = torch.nn.Linear(HIDDEN, 1).to(device)
    optimiser = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], 1e-3)
    shapes = (size, STEPS, width), (size, STATIC), (size, width + STATIC), (size, STEPS, width + STATIC)
    series, static, rates, gaps = (torch.rand(shape, device=device) for shape in shapes)
    gaps, labels = (gaps * 4).floor(), (torch.rand(size, device=device) < 0.13).float()

    def step() -> None:
        optimiser.zero_grad()
        log_odds = head(encoder(series, static, rates, gaps)[0]).squeeze(1)
        torch.nn.functional.binary_cross_entropy_with_logits(log_odds, labels).backward()
        optimiser.step()

    return step


def measure(options: argparse.Namespace, authors: Path | None) -> dict[str, float]:
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    device = torch.device(options.device)
    step = authors_step(options.batch, device, authors) if authors else fedsim_step(options.batch, device)
    seconds: list[float] = []
    with nullcontext() if authors else repeatable(device.type, options.threads):  # as in a fedsim job
        while len(seconds) < 6 or sum(seconds[2:]) < options.seconds:
            started = time.perf_counter()
            step()
            if device.type == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
    return {
        "patients_per_s": options.batch / statistics.median(seconds[2:]),
        "first_step_s": seconds[0],
        "peak_memory_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=4, help="how long to time each implementation")
    parser.add_argument("--authors", type=Path, metavar="PATH")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        result = pool.submit(measure, options, None).result()
        if options.authors:
            theirs = pool.submit(measure, options, options.authors).result()
            result |= {f"authors_{name}": value for name, value in theirs.items()}
            result["speedup"] = result["patients_per_s"] / theirs["patients_per_s"]
    if options.json:
        print(
            json.dumps(
                {"batch": options.batch, "threads": options.threads, "device": options.device} | result
            )
        )
    else:
        print("\n".join(f"{name:26}{value:10,.2f}" for name, value in result.items()))


if __name__ == "__main__":
    main()

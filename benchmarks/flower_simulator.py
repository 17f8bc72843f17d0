"""Times one federated job on fedsim's simulator and on Flower's, from launch to exit.

    python benchmarks/flower_simulator.py [--sites 50] [--rounds 20] [--patients 2000] [--preset default]

Both run fedsim's own ServerApp and ClientApp on the same cached cohort and the same cores, so only the
simulator differs. The two models must come out identical.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from fedsim.core.offline import silence_flower, silence_ray


def on_flower(study: Path, out: Path) -> None:
    silence_flower()
    silence_ray(loopback_only=True)
    # This file stops Ray from asking cloud metadata addresses.
    (out.parent / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {"HOME": str(out.parent), "FLWR_HOME": str(out.parent)}
    from flwr.simulation import run_simulation

    from fedsim.compute import repeatable
    from fedsim.data.cache import prepared
    from fedsim.data.cohort import open_cohort
    from fedsim.protocol.flower import ClientApp, Context, Message, RecordDict, ServerApp
    from fedsim.protocol.messages import Action
    from fedsim.server.app import run_job
    from fedsim.server.job import plan_jobs
    from fedsim.study.scenario import load_scenario

    scenario = load_scenario(study)
    cohort = prepared(scenario.data)
    (job,) = plan_jobs(scenario, open_cohort(cohort).description, out)
    sites, server, client = sorted(job.nodes), ServerApp(), ClientApp()

    def answer(message: Message, context: Context) -> Message:
        from fedsim.clients.app import app

        site = sites[int(context.node_config["partition-id"])]
        config = {"site": site, "cohort": str(cohort), "state": str(out / site), "device": "cpu"}
        return app(message, Context(context.run_id, context.node_id, config, RecordDict(), {}))

    for action in Action:
        category, name = action.split(".")
        getattr(client, category)(name)(answer)

    @client.query("partition")
    def partition(message: Message, context: Context) -> Message:
        from flwr.app import ConfigRecord

        return Message(RecordDict({"node": ConfigRecord(dict(context.node_config))}), reply_to=message)

    @server.main()
    def serve(grid, context) -> None:
        while len(nodes := list(grid.get_node_ids())) < len(sites):
            time.sleep(0.05)
        replies = grid.send_and_receive([Message(RecordDict(), node, "query.partition") for node in nodes])
        named = {
            sites[int(reply.content["node"]["partition-id"])]: reply.metadata.src_node_id for reply in replies
        }
        with repeatable("cpu"):
            run_job(job.model_copy(update={"nodes": named}), grid)

    resources = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"include_dashboard": False},
    }
    run_simulation(server, client, len(sites), backend_config=resources)


def timed(*arguments: object) -> float:
    started = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - started


def time_both(study: Path, folder: Path) -> tuple[float, float]:
    folder.mkdir()
    ours = timed("-m", "fedsim", "run", study, "--out", folder / "ours")
    theirs = timed(__file__, "--on-flower", study, folder / "theirs")
    weights = "arms/federated/seed-0/model/model.safetensors"
    if (folder / "ours" / weights).read_bytes() != (folder / "theirs" / weights).read_bytes():
        sys.exit("The two simulators trained different models.")
    print(f"fedsim {ours:.1f} s, Flower {theirs:.1f} s", flush=True)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--patients", type=int, default=2_000)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--runs", type=int, default=3, help="of each, in turns")
    parser.add_argument("--on-flower", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on_flower:
        on_flower(*options.on_flower)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["FEDSIM_CACHE"] = Path(scratch), str(Path(scratch, "cache"))
        study = {
            "data": {
                "source": "mimic3",
                "synthetic": {"patients": options.patients},
                "sites": {"by": "random", "count": options.sites},
            },
            "training": dict.fromkeys(("rounds", "fixed_rounds", "patience"), options.rounds),
            "seeds": [0],
            "arms": {"federated": {"model": {"preset": options.preset}, "strategy": "fedavg"}},
        }
        (folder / "study.yaml").write_text(yaml.safe_dump(study))
        # One round caches the cohort and the compiled kernels, for both.
        timed(
            "-m",
            "fedsim",
            "run",
            folder / "study.yaml",
            "--set",
            "training.rounds=1",
            "--out",
            folder / "warm",
        )
        pairs = [time_both(folder / "study.yaml", folder / str(run)) for run in range(options.runs)]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(flower / fedsim for fedsim, flower in pairs)
    print(f"Medians: fedsim {ours:.1f} s, Flower {theirs:.1f} s, with the same weights")
    print(f"Ratio: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()

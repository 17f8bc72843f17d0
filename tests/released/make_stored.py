"""Makes stored.tar.xz: what users of the first release have on their disks, from made-up patients.

Run it with the Python of a checkout of commit e945d57:

    CHECKOUT/.venv/bin/python tests/released/make_stored.py CHECKOUT

The archive stands for files that nobody can change. If a test of it fails, mend fedsim.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import fedsim
from fedsim.cli import main

ARCHIVE = Path(__file__).resolve().with_name("stored.tar.xz")
VISITS = {
    "source": "tables",
    "patient": "id",
    "date": "seen",
    "label": "hypertension",
    "origin": "simulated",
    "sites": {"by": "hospital"},
    "periods": {"by": "year", "width": 2, "start": 2014},
    "features": {
        "age": {"static": True},
        "sex": {"static": True, "categories": ["female", "male"]},
        "weight": {"unit": "kg", "possible": [20, 400], "skewed": True},
        "smoker": {"categories": ["no", "yes"]},
    },
}
PRISM = {"hidden": 4, "width": 4, "feature_size": 2, "prototypes": 3, "summary_hidden": 2}
REPLAY = {"arrival": "incremental", "memory": "replay"}
STUDY = {
    "local": {"scope": "local"},
    "federated": {},
    "federated-finetune": {"arrival": "incremental", "memory": "finetune"},
    "federated-replay": REPLAY,
}
SIMULATED = {
    "centralized": {"scope": "centralized"},
    "swept": {"model": "logistic", "sweep": {"model.penalty": [1, 1000]}},
    "failed": {"model": {"name": "lstm", "learning_rate": 1e30}},
}
NEURAL = {
    **{name: {"name": name, "hidden": 4} for name in ("lstm", "mice-lstm", "gru-d", "retain", "hrp-og")},
    "adacare": {"name": "adacare", "hidden": 4, "kernels": 2},
    "concare": {"name": "concare", "hidden": 4, "heads": 2},
    "grasp": {"name": "grasp", "hidden": 4, "clusters": 4},
    "hrp-og-prism": {"name": "hrp-og-prism", **PRISM},
    "prism": "prism",
    "paper": {"name": "prism", "preset": "paper", **PRISM, "summary_hidden": 0, "width": None},
    "logistic": "logistic",
    "straight": {"name": "logistic", "bends": False},
    "mine": {"name": "my_model:MlpSettings", "hidden": 4},
}
FITTED = {name: name for name in ("knn-svm", "knn-lightgbm", "last-diagnosis")} | {
    "lightgbm": {"name": "lightgbm", "trees": 10, "max_trees": 10}
}
KINDS = {
    **{arm: {"model": model} for arm, model in NEURAL.items()},
    **{arm: {"model": model, "scope": "centralized"} for arm, model in FITTED.items()},
    "heads": {"strategy": {"name": "scaffold", "site_heads": True}},
    "local": {"scope": "local", "model": "logistic"},
}


def command(line):
    main(line.split(), standalone_mode=False)


def write_scenario(name, data, arms, **more):
    training = {"rounds": 3, "first_period_rounds": 2, "period_rounds": 2}
    content = {"data": data, "models": {"prism": PRISM}, "training": training, "arms": arms} | more
    Path(f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))


def draw_visits(patients, seed):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "id": [f"{seed}{row:04}" for row in range(patients)],
            "hospital": random.choice(["North", "South", "West"], patients),
            "age": random.integers(30, 90, patients),
            "sex": random.choice(["F", "M"], patients),
        }
    )
    visits = people.loc[people.index.repeat(random.integers(1, 4, patients))].reset_index(drop=True)
    count = len(visits)
    weight, smoker = random.normal(78, 12, count).round(1), random.random(count) < 0.3
    odds = np.exp((visits["age"] - 62) / 15 + (weight - 78) / 12 + smoker - 0.6)
    return visits.assign(
        seen=np.datetime64("2014-01-01") + random.integers(6 * 365, size=count),
        weight=np.where(random.random(count) < 0.1, np.nan, weight),
        smoker=np.where(smoker, "yes", "no"),
        hypertension=(random.random(count) < odds / (1 + odds)).astype(int),
    ).drop_duplicates(["id", "seen"])


def write_icu_records(folder, stays, seed):
    """In the layout of Challenge 2012."""
    random = np.random.default_rng(seed)
    for part, first in ("a", 1_000), ("b", 2_000):
        (folder / f"set-{part}").mkdir(parents=True)
        outcomes = ["RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death"]
        for stay in range(first, first + stays):
            died = int(random.random() < 0.35)
            statics = {"RecordID": stay, "Age": random.integers(30, 90), "Gender": stay % 2, "Height": -1}
            lines = [f"00:00,{name},{value}" for name, value in (statics | {"ICUType": stay % 4 + 1}).items()]
            for hour in sorted(random.choice(48, 4, replace=False)):
                lines.append(f"{hour:02}:30,HR,{random.normal(80 + 12 * died, 10):.0f}")
            (folder / f"set-{part}/{stay}.txt").write_text("\n".join(["Time,Parameter,Value", *lines, ""]))
            outcomes.append(f"{stay},10,5,9,{8 if died else -1},{died}")
        (folder / f"Outcomes-{part}.txt").write_text("\n".join([*outcomes, ""]))


def keep_models(name, data, arms, training_data):
    write_scenario(name, data, arms)
    run = fedsim.run(f"{name}.yaml", data=training_data, out="unkept", jobs=1, quiet=True).folder
    for arm in arms:
        shutil.copytree(run / f"arms/{arm}/seed-0/model", f"models/{name}/{arm}")
    shutil.rmtree(run)
    Path(f"{name}.yaml").unlink()


def deploy(options):
    lines = [
        "client --kit kits/North --data shards/North",
        "client --kit kits/South --data visits",
        f"server study.yaml --kit kits/server {options}",
    ]
    processes = [subprocess.Popen([sys.executable, "-m", "fedsim", *line.split()]) for line in lines]
    try:
        assert [process.wait(300) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()


def make_deployments():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    command("data split study.yaml --data visits --out shards")
    command(f"federation init kits --address 127.0.0.1:{port} --site North South")
    with Path("kits/South/policy.yaml").open("a") as policy:
        policy.write("data: ../../visits\n")
    deploy("--out runs/deployed")
    command("federation add kits --site West")
    impatient = "--set deployment.quorum=2 --set deployment.wait_minutes=0.5"
    deploy(f"--out runs/deployed-with-quorum --arm federated {impatient}")
    command("federation revoke kits --site West")
    shutil.rmtree("kits/West")
    for key in Path("kits").rglob("*.key"):
        key.unlink()


def write_risks():
    """Of every model in `models`, those that a hospital received, and a few that lie in runs."""
    cards = [*Path("models").rglob("model.json"), *Path("kits/North").rglob("model.json")]
    cards += Path("runs").glob("*/arms/federated/seed-0/model/model.json")
    cases = [(card.parent, None) for card in sorted(cards)] + [(Path("models/visits/heads"), "South")]
    tables = []
    for folder, site in cases:
        data = f"new/{folder.parts[1] if folder.parts[0] == 'models' else 'visits'}"
        model = fedsim.load_model(folder, site)
        risks = model.predict(data, tell=len)[["stay", "patient", "risk", "alert"]]
        assert risks["risk"].nunique() > 1, folder
        tables.append(risks.assign(model=folder, site=site, data=data, threshold=model.threshold))
    pd.concat(tables).to_csv("risks.csv", index=False)


def make(checkout):
    shutil.copytree(checkout / "docs", "docs", ignore=shutil.ignore_patterns("*.png"))
    shutil.copy(checkout / "README.md", "docs")
    shutil.copytree(checkout / "scenarios", "scenarios", ignore=shutil.ignore_patterns("__*"))
    extending = Path("docs/extending.md").read_text()
    Path("my_model.py").write_text(re.search(r"```python\n(.*?)```", extending, re.DOTALL)[1])
    for folder, patients, seed in ("visits", 500, 1), ("new/visits", 15, 2):
        Path(folder).mkdir(parents=True)
        draw_visits(patients, seed).to_csv(f"{folder}/visits.csv", index=False)
    write_icu_records(Path("icu"), 100, 1)
    write_icu_records(Path("new/icu"), 5, 2)
    command("data synth new/mimic3 --patients 10")

    keep_models("visits", VISITS | {"earlier_diagnoses": True}, KINDS, "visits")
    keep_models("icu", {"source": "challenge2012", "sites": {"by": "icu_type"}}, {"prism": {}}, "icu")
    hourly = {arm: KINDS[arm] for arm in ("prism", "gru-d", "logistic", "lightgbm")}
    keep_models("mimic3", {"source": "mimic3", "synthetic": {"patients": 300}}, hourly, None)

    write_scenario("simulated", VISITS, STUDY | SIMULATED, seeds=[0, 1])
    try:
        fedsim.run("simulated.yaml", data="visits", out="runs/simulated", jobs=1, quiet=True)
    except fedsim.FedsimError as error:
        assert str(error).startswith("Arm failed failed"), error
    write_scenario("study", VISITS, STUDY)
    make_deployments()
    write_risks()


def pack(folder, checkout):
    def without_owner(entry):
        return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        for path in sorted(folder.rglob("*"), key=lambda path: (path.suffix, path)):
            if not path.is_file() or path.suffix == ".pyc":
                continue
            content = path.read_bytes()
            assert b"PRIVATE KEY" not in content, path
            if path.name == "error.log":  # its tracebacks name the folders of every library
                content = content.splitlines(keepends=True)[0]
            for place in folder, checkout:
                content = content.replace(bytes(place), b"/study")
            path.write_bytes(content)
            archive.add(path, path.relative_to(folder), filter=without_owner)


if __name__ == "__main__":
    released = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as cache:
        os.environ |= {"FEDSIM_CACHE": cache, "no_proxy": "127.0.0.1"}
        os.chdir(work)
        make(released)
        pack(Path(work), released)

import numpy as np
import pandas as pd

import fedsim


def test_a_dict_and_dataframes_give_results_that_show_themselves(tmp_path):
    random, frames = np.random.default_rng(0), {}
    for site in ("North", "<b>South"):
        weight = random.normal(80, 10, 400)
        died = random.random(400) < 1 / (1 + np.exp((85 - weight) / 5))
        frames[site] = pd.DataFrame({"weight": weight, "payer": random.choice(["A", "B"], 400), "died": died})
    features = {"weight": {}, "payer": {"static": True, "categories": ["A", "B"]}}
    data = {"source": "tables", "label": "died", "sites": {"by": "file"}, "features": features}
    arms = {scope: {"scope": scope, "model": "logistic"} for scope in ("federated", "local")}
    study = {"seeds": [0], "data": data | {"subgroups": ["payer"]}, "arms": arms}
    results = fedsim.run(study, data=frames, out=tmp_path / "run", jobs=1, quiet=True)
    score = f"{results.summary['auroc'][0]:.3f}"
    page, text = results._repr_html_(), repr(results)
    assert f"<td>{score}</td>" in page and score in text
    assert "<b>South" in set(results.groups["group"]) and "<b>South" not in page
    by_payer = results.groups.query("by == 'payer' and arm == 'federated' and metric == 'auroc'")
    assert (list(by_payer["group"]), by_payer["n"].sum()) == (["A", "B"], results.summary["n"][0])
    assert "report.html" in page and "report.html" in text

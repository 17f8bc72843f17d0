"""Who was too small to train or to be scored, and why a score is empty."""

from collections import defaultdict

from fedsim.data.cohort import ALL
from fedsim.results.bootstrap import MIN_EVENTS
from fedsim.results.estimates import OVER_TIME
from fedsim.results.run_folder import Record, read_log
from fedsim.results.tables import Results
from fedsim.results.wording import counted, some
from fedsim.study.job_folder import MERGED_PERIODS


def caveats(results: Results, record: Record) -> list[str]:
    scenario, summary = record["scenario"], results.summary
    sat_out: dict[str, set[str]] = defaultdict(set)
    trained: set[str] = set()
    left_out: dict[str, int] = {}
    absent = []
    for arm in summary["arm"]:
        logs = [read_log(results.folder, arm, seed) for seed in scenario["seeds"]]
        left_out |= logs[0]["test_patients_left_out"]
        absent += [f"{site} ({arm})" for site in sorted({site for log in logs for site in log["not_scored"]})]
        for stage in logs[0]["stages"]:
            trained.update(stage.get("samples", ()))
            for site in stage.get("sat_out", ()):
                sat_out[site].add(stage["period"])
    limit = f"fewer than min_cell = {scenario['min_cell']}"
    never = ["all sites pooled" if site == ALL else site for site in sorted(sat_out) if site not in trained]
    waited = [f"{site} ({len(sat_out[site])})" for site in sorted(sat_out) if site in trained and site != ALL]
    undecided = [
        arm
        for arm, variants in scenario["sweeps"].items()
        if not summary["chosen"][summary["arm"].isin(variants)].any()
    ]
    uncalibrated = summary["arm"][summary["validation_log_loss"].isna() & summary["brier"].notna()]
    missed = [f"{site} ({count})" for site, count in record.get("deployment", {}).get("missed", {}).items()]
    lists = [
        ("Not calibrated, for want of validation patients", list(uncalibrated)),
        ("No variant has a validation score, so none is chosen or compared", undecided),
        (f"Too small to train ({limit} training patients)", never),
        (f"Sat out some periods ({limit} training patients; how many periods)", waited),
        (f"{counted(sum(left_out.values()), 'test patient')} left out, at sites with {limit}", [*left_out]),
        ("A quorum went on without (requests missed; see missed.json)", missed),
        ("Did not answer, so their test patients are missing from the scores", absent),
    ]
    lines = [f"{title}: {some(names)}." for title, names in lists if names]
    if len(merged := results.metrics["n"][results.metrics["period"] == MERGED_PERIODS]):
        lines.append(
            f"{counted(merged.max(), 'test stay')} count overall but in no single period, "
            f"since their sites merged periods with {limit} test patients."
        )
    over_time = (summary["arrival"] == "incremental") & (len(record["cohort"]["periods"]) > 1)
    if (summary["auroc"].isna() | (over_time & summary[list(OVER_TIME)].isna().any(axis=1))).any():
        lines.append("A score is empty where the test stays have one class, or some have no model.")
    if (summary["auroc"].notna() & summary["auroc_low"].isna()).any():
        lines.append(f"An interval needs {MIN_EVENTS} test patients with the outcome, and as many without.")
    return lines

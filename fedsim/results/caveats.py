"""What a study cannot tell, who was too small to train or to be scored, and why a score is empty."""

from collections import defaultdict
from collections.abc import Iterator

from fedsim.data.cohort import ALL
from fedsim.results.choices import Question, headlines, standings
from fedsim.results.estimates import MIN_EVENTS, OVER_TIME, WITHIN
from fedsim.results.run_folder import read_log
from fedsim.results.summed.figures import SCORES_FILE, StoredScores
from fedsim.results.tables import Results
from fedsim.results.wording import counted, some
from fedsim.study.job_folder import MERGED_PERIODS
from fedsim.study.record import RunRecord


def caveats(results: Results, record: RunRecord) -> list[str]:
    return list(dict.fromkeys([*_limits(results, record), *_omissions(results, record)]))


def _limits(results: Results, record: RunRecord) -> Iterator[str]:
    scenario, chosen = record.scenario, results.chosen
    if record.format_version == 1:
        yield (
            "An earlier fedsim made this run. The verdicts here are worked out again from its scores, and "
            "its CSV files keep the old ones."
        )
    if len(scenario.seeds) == 1 and results.comparisons["low"].notna().any():
        yield (
            "One seed cannot measure the luck of training. Intervals cover only the choice of patients, and "
            "verdicts assume some luck on top. For a finding to publish, add --set 'seeds=[0,1,2]'."
        )
    if len(chosen) and not (chosen["scope"] == "federated").any():
        yield "Without a federated arm, this study cannot tell what training together gains."
    for headline in headlines(scenario, standings(chosen)):
        if max(headline.candidates) > 1 and chosen[f"validation_{WITHIN}"].isna().all():
            yield (
                "There is no within-site AUROC on validation patients. The best arms were chosen by their "
                "pooled AUROC there, or else are those listed first."
            )
        if headline.question == Question.BY_PERIOD:
            continue
        scope = scenario.arms[headline.reference].scope
        tried = chosen[chosen["scope"] == scope]
        if tried["model"].nunique() == 1:
            yield (
                f"The only {scope} model is {tried['model'].iloc[0]}. Another may do better, so this study "
                f"cannot tell how training together compares with the best {scope} one."
            )
        if scenario.arms[headline.arm].arrival == "all-at-once" and "all-at-once" not in set(
            tried["arrival"]
        ):
            yield f"{headline.arm} has all data at once and no {scope} arm does, which favours it."
    if chosen[f"{WITHIN}_low"].notna().any() and not (chosen[f"{WITHIN}_low"] > 0.5).any():
        yield "No arm clearly ranks a hospital's patients better than chance."


def _omissions(results: Results, record: RunRecord) -> list[str]:
    scenario, summary = record.scenario, results.summary
    sat_out: dict[str, set[str]] = defaultdict(set)
    trained: set[str] = set()
    left_out: dict[str, int] = {}
    absent = []
    for arm in summary["arm"]:
        logs = [read_log(results.folder, arm, seed) for seed in scenario.seeds]
        left_out |= logs[0]["test_patients_left_out"]
        absent += [f"{site} ({arm})" for site in sorted({site for log in logs for site in log["not_scored"]})]
        for stage in logs[0]["stages"]:
            trained.update(stage.get("samples", ()))
            for site in stage.get("sat_out", ()):
                sat_out[site].add(stage["period"])
    limit = f"fewer than min_cell = {scenario.min_cell}"
    never = ["all sites pooled" if site == ALL else site for site in sorted(sat_out) if site not in trained]
    waited = [f"{site} ({len(sat_out[site])})" for site in sorted(sat_out) if site in trained and site != ALL]
    undecided = [
        arm
        for arm, variants in scenario.sweeps.items()
        if not summary["chosen"][summary["arm"].isin(variants)].any()
    ]
    uncalibrated = summary["arm"][summary["validation_log_loss"].isna() & summary["brier"].notna()]
    missed = [f"{site} ({n})" for site, n in record.deployment.missed.items()] if record.deployment else []
    partly = [
        f"{arm} ({counted(lacking, 'hospital')} without)"
        for arm, lacking in zip(summary["arm"], summary["without_model"], strict=True)
        if lacking
    ]
    lists = [
        ("Not calibrated, for want of validation patients", list(uncalibrated)),
        ("No variant has a validation score, so none is chosen or compared", undecided),
        (f"Too small to train ({limit} training patients)", never),
        (f"Sat out some periods ({limit} training patients; how many periods)", waited),
        (f"Left out of the scores ({limit} test patients)", [*left_out]),
        ("Scored only at the hospitals that have a model, so on fewer patients", partly),
        ("A quorum began the study without", record.deployment.left_out if record.deployment else []),
        ("A quorum went on without (requests missed; see missed.json)", missed),
        ("Did not answer, so their test patients are missing from the scores", absent),
    ]
    if (results.folder / SCORES_FILE).exists():
        lists += [(title, list(sites)) for title, sites in StoredScores.read(results.folder).notes]
    lines = [f"{title}: {some(names)}." for title, names in lists if names]
    if (results.metrics["period"] == MERGED_PERIODS).any():
        lines.append(
            "Some test stays count overall but in no single period, "
            f"since their sites merged periods with {limit} test patients."
        )
    over_time = (summary["arrival"] == "incremental") & (len(record.cohort.periods) > 1)
    if (summary["auroc"].isna() | (over_time & summary[list(OVER_TIME)].isna().any(axis=1))).any():
        lines.append("A score is empty where the test stays have one class, or there is no model.")
    if (summary["auroc"].notna() & summary["auroc_low"].isna()).any():
        lines.append(f"An interval needs {MIN_EVENTS} test patients with the outcome, and as many without.")
    return lines

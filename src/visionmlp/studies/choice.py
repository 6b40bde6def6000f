"""Which arm of a study to use, and how to train it."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from visionmlp.artifacts.recipe_file import FIRST_DEFAULT_RECIPE
from visionmlp.core.naming import flag_with_value
from visionmlp.core.tables import markdown_text
from visionmlp.studies.results import Outcome, Table
from visionmlp.studies.runs import layered, slug
from visionmlp.tasks import METRICS

_MLPS = ("caterpillar", "medmlp")


def ranking(table: Table) -> dict[str, list[float]]:
    """Each arm's scores, the best arm first. A round is a seed with a fold or site, and all arms have the same.

    A round that no arm has a score for, such as a site with one class, is left out. So is an arm that lacks another.
    """
    by_arm: dict[str, dict[object, float]] = defaultdict(dict)
    for run, outcome in table.runs:
        if outcome is None:
            return {}
        if isinstance(outcome, Outcome) and (score := outcome.scores[run.data].get(table.study.metric)) is not None:
            by_arm[run.arm][run.recipe.seed, run.splitting.fold, run.splitting.holdout_site] = score
    rounds = dict.fromkeys(one for scores in by_arm.values() for one in scores)
    whole = {arm: [scores[one] for one in rounds] for arm, scores in by_arm.items() if len(scores) == len(rounds)}
    sign = 1 if METRICS[table.study.metric].lower_is_better else -1
    return dict(sorted(whole.items(), key=lambda item: sign * statistics.fmean(item[1])))


def describe_choice(table: Table) -> str:
    """In Markdown."""
    ranked, arms, metric = ranking(table), table.study.plan.arms, METRICS[table.study.metric]
    if not ranked:
        return "No arm can be named, since runs are yet to finish or have no score."
    form = metric.table_format if metric.has_units else ".3f"
    titles = {name: arm.title or name for name, arm in arms.items()}
    (best, scores), *others = ranked.items()
    sentences = [f"Its mean {metric.title} is {statistics.fmean(scores):{form}}."]
    if others:
        second, theirs = others[0]
        sign = -1 if metric.lower_is_better else 1
        wins = sum(sign * (own - other) > 0 for own, other in zip(scores, theirs, strict=True))
        sentences.append(
            f"Next is {titles[second]} with {statistics.fmean(theirs):{form}}, "
            f"which it beat in {wins} of {len(scores)} rounds."
        )
    if unranked := [titles[name] for name in arms if name not in ranked]:
        sentences.append(f"Not ranked, for lack of scores: {'; '.join(unranked)}.")
    run = next(run for run, _ in table.runs if run.arm == best)
    models = [one.ancestry[0].recipe_with_model.model or "" for one in run.members or [run]]
    if foreign := [name for name in models if name and not name.startswith(_MLPS)]:
        sentences.append(f"It is not an MLP: it {'holds' if run.members else 'is'} {', '.join(foreign)}.")
    sentences.append("The best of several scores flatters, so report that of the test split, which this gives:")
    commands = "\n".join(f"    {line}" for line in _commands(table, best))
    return f"**Use {markdown_text(titles[best])}.** {markdown_text(' '.join(sentences))}\n\n{commands}"


def _commands(table: Table, name: str) -> Iterator[str]:
    study = table.study
    arm = study.plan.arms[name]
    for needed in arm.needs:
        yield from _commands(table, needed)
    out = flag_with_value("out", _folder(name))
    if arm.ensemble_of:
        yield f"visionmlp ensemble {' '.join(map(_folder, arm.ensemble_of))} {out}"
        return
    run = next(run for run, _ in table.runs if run.arm == name)
    settings = {"data": run.tests[0].source, "recipe": FIRST_DEFAULT_RECIPE} | layered(study, name, run.data)
    settings |= study.reading_of(run.data).model_dump(exclude_defaults=True)
    if arm.init_from:
        settings |= {"init": _folder(arm.init_from), "model": None, "model_args": {}}
    elif not run.recipe.model and not run.recipe.init:
        settings["model"] = run.recipe_with_model.model
    flags = [flag_with_value(key, value) for key, value in settings.items() if value not in (None, {})]
    yield f"visionmlp train {' '.join(flags)} {out}"


def _folder(arm: str) -> str:
    return f"runs/{slug(arm)}"

"""Evaluates plain.stan, with CmdStan, and the product's own program, at given points."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from riskfit import toolchain
from riskfit.compiled import sampler_program
from riskfit.engine.bundle import END, KERNELS, LINKS, PRIORS, ZEROS, pack
from riskfit.engine.channels import channel_numbers
from riskfit.model.families import FAMILIES

SOURCE = Path(__file__).with_name("plain.stan")


@cache
def plain_program():
    digest = hashlib.sha256(SOURCE.read_bytes() + str(toolchain.tools()).encode()).hexdigest()[:16]
    program = toolchain.cache_dir() / f"plain-{digest}"
    if not program.exists():
        environment = toolchain.build_environment()
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(SOURCE, folder)
            command = ["make", "-C", environment["CMDSTAN"], "CXXFLAGS_OPTIM=-O0", f"{folder}/plain"]
            subprocess.run(command, env=environment, check=True)
            shutil.move(f"{folder}/plain", program)
    return program


def _linear_parts(layout, observations, place):
    rows, channel = len(observations.response), channel_numbers(FAMILIES[layout.family])
    design, shift, is_linked = (
        np.zeros((3 + len(layout.thresholds), rows, len(place))),
        np.zeros((3, rows)),
        [1, 1, 1],
    )
    for predictor, columns in zip(layout.predictors, observations.matrices.predictors, strict=True):
        if predictor.parameter in channel:
            matrix, shift[channel[predictor.parameter]] = design[channel[predictor.parameter]], columns.offset
        else:
            matrix = design[2 + int(predictor.parameter.removeprefix("cs"))]
        if predictor.intercept:
            matrix[:, place[predictor.intercept.name]] = 1
        matrix[:, [place[slope.name] for slope in predictor.coefficients]] = columns.population.toarray()
        for term, group in zip(predictor.groups, columns.groups, strict=True):
            for names, values in zip(term.effects, group.values.T, strict=True):
                matrix[np.arange(rows), [place[names[level]] for level in group.level]] = values
        for smooth, basis in zip(predictor.penalised, columns.penalised, strict=True):
            matrix[:, [place[name] for name in smooth.weights]] = basis.values
    for constant in layout.constants:
        design[channel[constant.name], :, place[constant.name]] = 1
        is_linked[channel[constant.name]] = 0
    return {"design": design[:3], "specific": design[3:], "shift": shift, "is_linked": is_linked}


def _prior_parts(layout, place):
    terms = [  # SDs, correlations, effects by level, LKJ
        *(
            (g.sds, g.correlations, list(zip(*g.effects, strict=True)), g.lkj)
            for p in layout.predictors
            for g in p.groups
        ),
        *(((s.sd,), (), [(name,) for name in s.weights], 1) for p in layout.predictors for s in p.penalised),
    ]
    slopes = [slope for predictor in layout.predictors for slope in predictor.coefficients]
    unit, groups = np.eye(len(place)), [g for p in layout.predictors for g in p.groups]
    dfs = [g.df for g in groups] + [None] * (len(terms) - len(groups))
    moves = {}
    priors = [
        (one, unit[place[one.name]])
        for one in [*slopes, *layout.constants, *(sd for t in terms for sd in t[0]), *filter(None, dfs)]
    ]
    for predictor in layout.predictors:
        at_means = (
            np.array(predictor.column_means) @ unit[[place[one.name] for one in predictor.coefficients]]
        )
        if predictor.intercept:
            priors.append((predictor.intercept, unit[place[predictor.intercept.name]] + at_means))
        moves[predictor.parameter] = at_means
    for k, threshold in enumerate(layout.thresholds, 1):
        priors.append((threshold, unit[place[threshold.name]] - moves["mu"] - moves.get(f"cs{k}", 0)))
    places = [
        place[name] + 1
        for sds, correlations, effects, _ in terms
        for name in [*(sd.name for sd in sds), *correlations, *(name for level in effects for name in level)]
    ]
    return {
        "n_priors": len(priors),
        "prior_of": [row for _, row in priors],
        "prior_code": [PRIORS.index(one.prior.distribution) + 1 for one, _ in priors],
        "prior_arguments": [(*one.prior.arguments, 0, 0)[:3] for one, _ in priors],
        "n_terms": len(terms),
        "term_size": [len(term[0]) for term in terms],
        "term_levels": [len(term[2]) for term in terms],
        "is_correlated": [int(bool(term[1])) for term in terms],
        "lkj": [term[3] for term in terms],
        "df": [place[df.name] + 1 if df else 0 for df in dfs],
        "first_weight": [place[df.name, 0] + 1 if df else 0 for df in dfs],
        "n_places": len(places),
        "places": places,
    }


def plain_data(layout, observations):
    """Its parameters are the layout's, in their order, and then the log weights of Student terms' levels."""
    students = [g for p in layout.predictors for g in p.groups if g.df]
    weights = [(g.df.name, level) for g in students for level in range(len(g.levels))]
    family, place = (
        FAMILIES[layout.family],
        {name: at for at, name in enumerate([*layout.classes(), *weights])},
    )
    return {
        "size": len(place),
        "rows": len(observations.response),
        "kernel": {"lognormal": -1, "sratio": -2}.get(family.name) or KERNELS.index(family.kernel),
        "link": LINKS.index(layout.link),
        "zeros": ZEROS.index(family.zeros),
        "piles_at_trials": int(family.piles_at_trials),
        "y": observations.known.limit,
        "censoring": observations.known.kind,
        "end": observations.stand_ins(is_discrete=False),
        "n_knots": len(layout.knots),
        "knots": layout.knots,
        "trials": observations.matrices.trials.astype(int),
        "weight": observations.weights,
        "n_thresholds": len(layout.thresholds),
        "thresholds": [place[threshold.name] + 1 for threshold in layout.thresholds],
        **_linear_parts(layout, observations, place),
        **_prior_parts(layout, place),
    }


def plain_density(data, points):
    """Log densities, and gradients as points × parameters."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in [("data", data), ("points", {"params_r": points})]:
            Path(folder, f"{name}.json").write_text(json.dumps(content, default=np.ndarray.tolist))
        arguments = (
            "log_prob unconstrained_params=points.json data file=data.json output file=out.csv sig_figs=18"
        )
        run = subprocess.run(
            [plain_program(), *arguments.split()], cwd=folder, capture_output=True, text=True
        )
        assert run.returncode == 0, run.stderr
        lines = [
            line for line in Path(folder, "out.csv").read_text().splitlines() if not line.startswith("#")
        ]
    table = np.loadtxt(lines[1:], delimiter=",", ndmin=2)
    return table[:, 0], table[:, 1:]


def our_density(mode, data, points):
    """Log densities, gradients and, in the mode "density", transformed parameters: each by point."""
    points = np.array(points, dtype=float)
    question = pack({"run.points": points.T, "run.repeats": 1, "run.threads": 1})
    run = subprocess.run([sampler_program(), mode], input=data + question + END, capture_output=True)
    assert run.returncode == 0, run.stderr
    table = np.frombuffer(run.stdout).reshape(len(points), -1)
    return table[:, 0], table[:, 1 : 1 + points.shape[1]], table[:, 1 + points.shape[1] :]

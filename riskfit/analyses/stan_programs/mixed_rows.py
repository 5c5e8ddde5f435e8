"""Finds by trial whether a program's answer for a row depends on which other rows are sent with it.

The generated quantities are run on the fitted rows, on the new rows, and on a mixture of the two. Each row
must get the same answer in the mixture as among its own. A lag, a row's number or any summary of the rows
fails that, however the program works it out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from riskfit.analyses.stan_programs.declarations import Checked, statements
from riskfit.analyses.stan_programs.flow import LOG_LIK, Flow, names_in
from riskfit.analyses.stan_programs.new_data import NewData, is_sized_by, stand_in
from riskfit.analyses.stan_programs.output import variable_of
from riskfit.analyses.stan_programs.types import Values
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws, thinning
from riskfit.errors import InputError
from riskfit.wording import listed

# A random quantity is drawn many times under each of a few draws of the parameters.
_PARAMETER_DRAWS = 4
_VALUES_A_RUN, _REPEATS = 500_000, (60, 2000)
# Chance passes this with a probability under exp(-5.5² / 2), or 3 in 10,000,000, whatever the distribution.
_BEYOND_CHANCE = 5.5
_ROUNDING = 1e-9
_OWN_VARIABLES = "give the program variables of their own for new rows, such as N_new and x_new"

# Runs the generated quantities on some data, under some draws of the parameters, with a seed.
Generate = Callable[[Values, Draws, int], Draws]


@dataclass(frozen=True)
class Trial:
    """For one size of the data, such as `N`, whose rows the model was fitted to and a prediction changes."""

    size: str
    axes: Mapping[str, int]  # of the rows, in each array that has them
    is_replaced: bool  # by other rows, and not just given other values
    quantities: list[str]  # those behind the prediction that have a value for each row
    index: str | None  # where the size counts groups: the array that gives each row's group


def _refusal(detail: str) -> InputError:
    return InputError("depends_on_other_rows", detail, "/variable")


def _changed_sizes(program: Checked, fitted: Values, new: NewData) -> dict[str, bool]:
    """For each, whether its rows are replaced."""
    declared = {each.name: each.declared.sizes for each in program.data if not each.declared.parts}
    in_sizes = names_in(" ".join(size for sizes in declared.values() for size in sizes))
    replaced = new.replaced | {name for name in new.changed & in_sizes if declared.get(name) == ()}
    edited = {
        sizes[np.argmax(np.shape(fitted[name])[: len(sizes)])]
        for name, sizes in declared.items()
        if name in new.changed and sizes and not names_in(" ".join(sizes)) & replaced
    }
    return {size: size in replaced for size in sorted(replaced | edited)}


def trials_for(program: Checked, fitted: Values, new: NewData) -> Iterator[Trial]:
    """Refuses a quantity that sums up the rows unseen, since no trial could tell whether that is right.

    Variables that the model does not read are the program's own for new rows, and may well be a series.
    """
    flow, name = Flow.of(program), new.variable.name
    model = [" ".join([s.text, *s.conditions]) for s in statements(program.layout) if s.block == "model"]
    modelled, needed = flow.sources(names_in(" ".join(model))), flow.sources([name], with_sizes=True)
    declared = {each.name: each.declared for each in program.data if not each.declared.parts}
    for size, is_replaced in _changed_sizes(program, fitted, new).items() if program.parameters else ():
        axes = {key: each.sizes.index(size) for key, each in declared.items() if size in each.sizes}
        changed = {size, *axes} if is_replaced else new.changed & set(axes)
        if not (modelled & set(axes) and needed & changed):
            continue
        indices = [key for key, each in declared.items() if each.upper == size and len(each.sizes) == 1]
        indices = [] if is_replaced else [key for key in indices if key in needed and key not in axes]
        quantities = [
            each.name
            for each in program.generated_quantities
            if each.name in needed
            and (size in each.declared.sizes or is_sized_by(flow, each, [*axes, *indices[:1]]))
        ]
        unseen = Flow(program, {key: each for key, each in flow.settings.items() if key not in quantities})
        if not quantities or unseen.sources([name]) & changed - {size}:
            raise _refusal(
                f"'{name}' is worked out from all the rows of {listed(sorted(needed & changed))} together, "
                "so it cannot be checked that other rows are read as the fitted ones were. Predict a "
                f"generated quantity that has a value for each row, with `aggregate`, or {_OWN_VARIABLES}."
            )
        yield Trial(size, axes, is_replaced, quantities, next(iter(indices), None))


def _with_rows(program: Checked, trial: Trial, values: Values, arrays: Values, rows: Ints) -> Values:
    """`values` with these rows of `arrays`. Any array that then has the wrong size is filled in."""
    found = dict(values) | {name: arrays[name].take(rows, axis) for name, axis in trial.axes.items()}
    if trial.is_replaced:
        found[trial.size] = np.array(len(rows))
        for each in (each for each in program.data if not each.declared.parts):
            sizes = zip(each.declared.shape(found), found[each.name].shape, strict=False)
            if any(wanted not in (None, length) for wanted, length in sizes):
                found[each.name] = stand_in(each, found[each.name], found)
    return found


def _by_row(written: Draws, name: str, rows: int) -> Floats | None:
    """rows × each row's values × draws, or None if the quantity has no dimension of that length."""
    columns = [each for each in written.names if variable_of(each) == name]
    shape = [int(each) if each.isdigit() else 0 for each in columns[-1].split(".")[1:]] if columns else []
    if rows not in shape or np.prod(shape) != len(columns):
        return None
    values = written.of(columns).reshape([*shape, written.count], order="F")
    return np.moveaxis(values, shape.index(rows), 0).reshape(rows, -1, written.count)


def _signs(one: Floats, other: Floats, tolerance: Floats) -> Floats:
    return (one > other + tolerance).astype(float) - (other > one + tolerance)


@np.errstate(all="ignore")
def differ(one: Floats, other: Floats) -> bool:
    """Whether two runs differ by more than chance. Each is values × draws of the parameters × repeats.

    The first half of the repeats shows which values seem higher or more spread in one run. The second half
    tests that by signs, which are as likely to fall either way if the runs are alike.
    """
    one, other = (np.nan_to_num(each, nan=-1e300, posinf=1e300, neginf=-1e300) for each in (one, other))
    half = one.shape[-1] // 2
    centre = (one[..., :half] + other[..., :half]).mean(axis=-1, keepdims=True) / 2
    tolerance = _ROUNDING * (np.abs(centre) + np.median(np.abs(centre)))
    for left, right in ((one, other), (np.abs(one - centre), np.abs(other - centre))):
        signs = _signs(left, right, tolerance)
        own = signs[..., :half].mean(axis=-1)
        # A rare event says little in any one row, but all the rows may have moved together.
        for leaning in (own, np.broadcast_to(own.mean(axis=0), own.shape)):
            scores = np.einsum("vp,vpr->pr", leaning, signs[..., half:])
            if scores.sum() > _BEYOND_CHANCE * np.sqrt(np.square(scores).sum()):
                return True
    return False


def _is_moved(apart: Sequence[Floats], mixed: Floats, places: Ints) -> bool:
    """`places` gives each mixed row's position in the runs that were `apart`, end to end."""
    for own in apart:
        is_own = (places >= 0) & (places < len(own))
        shape = (-1, _PARAMETER_DRAWS, own.shape[-1] // _PARAMETER_DRAWS)
        if is_own.any() and differ(own[places[is_own]].reshape(shape), mixed[is_own].reshape(shape)):
            return True
        places = places - len(own)
    return False


def _repeated(program: Checked, parameters: Draws, values: Values) -> Draws:
    width = max(sum(each.declared.width(values) for each in program.generated_quantities), 1)
    repeats = int(np.clip(_VALUES_A_RUN // (_PARAMETER_DRAWS * width), *_REPEATS))
    chosen = np.repeat(thinning(parameters.count, _PARAMETER_DRAWS), repeats)
    return Draws(parameters.names, parameters.values[..., chosen])


def _rows_stand_alone(
    program: Checked, fitted: Values, new: NewData, trial: Trial, parameters: Draws, generate: Generate
) -> bool:
    first, axis = next(iter(trial.axes.items()))
    old, count = fitted[first].shape[axis], new.values[first].shape[axis]
    if not old or not count:
        return True
    if trial.is_replaced and any(each.declared.sizes.count(trial.size) > 1 for each in program.data):
        return False
    both = {name: np.concatenate([fitted[name], new.values[name]], at) for name, at in trial.axes.items()}
    # A few new rows are repeated, so that they weigh as much in any summary as the fitted ones do.
    parts = [np.arange(old), old + np.arange(max(old, count)) % count]
    parameters = _repeated(program, parameters, _with_rows(program, trial, new.values, both, parts[1]))

    def run(rows: Ints, seed: int) -> Draws:
        return generate(_with_rows(program, trial, new.values, both, rows), parameters, seed)

    runs, generator = [run(rows, seed) for seed, rows in enumerate(parts)], np.random.default_rng(0)
    if trial.is_replaced:
        answers = _by_row(runs[0], trial.quantities[-1], old)
        if answers is not None and (answers[..., 0] != answers[..., 1]).any():
            # Chance can hide a small move. Copies of the highest row move any summary much further.
            parts.append(np.full(old, np.nan_to_num(answers).mean(axis=(1, 2)).argmax()))
            runs.append(run(parts[-1], len(runs)))
        order = generator.permutation(sum(map(len, parts)))
    else:
        order = np.arange(old) + old * (generator.permutation(old) % 2)
    runs.append(run(np.concatenate(parts)[order], len(runs)))

    declared = {each.name: each.declared for each in program.generated_quantities}
    # No chance enters `log_lik`, so it shows exactly whether the model reads one row at a time.
    scores = [LOG_LIK] if LOG_LIK in declared and trial.size in declared[LOG_LIK].sizes else []
    for name in [*scores, *trial.quantities]:
        lengths, places = [*map(len, parts), len(order)], order
        if trial.index and trial.size not in declared[name].sizes:
            is_new = order[new.values[trial.index] - 1] >= old
            lengths, places = [len(is_new)] * len(runs), np.arange(len(is_new)) + len(is_new) * is_new
        found = (_by_row(each, name, length) for each, length in zip(runs, lengths, strict=True))
        alike = [each for each in found if each is not None]
        if len(alike) < len(runs) or len({each.shape[1:] for each in alike}) > 1:
            return False
        if _is_moved(alike[:-1], alike[-1], places):
            return False
    return True


def check_trial(
    program: Checked, fitted: Values, new: NewData, trial: Trial, parameters: Draws, generate: Generate
) -> None:
    """Refuses the prediction if mixing the rows changes their answers."""
    advice = f"Work out any lag, time or summary as a column, or in `data`, or {_OWN_VARIABLES}."
    try:
        stand_alone = _rows_stand_alone(program, fitted, new, trial, parameters, generate)
    except InputError as error:
        detail = f"The program fails on fitted and new rows together, so it cannot be checked. {error.detail}"
        raise _refusal(f"{detail} {advice}") from error
    if not stand_alone:
        raise _refusal(
            "What the program gives for a row changes with the other rows that are sent, as it does with a "
            f"lag, a row's number or a summary of the rows. So '{new.variable.name}' might not follow the "
            f"model that was fitted. {advice}"
        )

"""Finds by trial whether a program's answer for a row depends on which other rows are sent with it.

The generated quantities are run on the fitted rows, on the new rows, and on a mixture of the two. Each row
must get the same answer in the mixture as among its own. A lag, a row's number or any summary of the rows
fails that, however the program works it out.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from riskfit.analyses.stan_programs.declarations import Checked, statements
from riskfit.analyses.stan_programs.flow import Flow, names_in
from riskfit.analyses.stan_programs.new_data import NewData, is_sized_by, stand_in
from riskfit.analyses.stan_programs.output import variable_of
from riskfit.analyses.stan_programs.types import Values
from riskfit.arrays import Floats, Ints
from riskfit.draws import Draws, thinning
from riskfit.errors import InputError
from riskfit.wording import listed

# A random quantity is drawn many times under each of a few draws of the parameters.
_PARAMETER_DRAWS = 4
_VALUES_A_RUN, _REPEATS = 1_000_000, (60, 2000)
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
        scores = np.einsum("vp,vpr->pr", signs[..., :half].mean(axis=-1), signs[..., half:])
        if scores.sum() > _BEYOND_CHANCE * np.sqrt(np.square(scores).sum()):
            return True
    return False


def _mixture(trial: Trial, old: int, new: int) -> tuple[Ints, Ints]:
    """The rows of the new run and of the mixed one. They count through the fitted rows and then the new."""
    generator = np.random.default_rng(0)
    if not trial.is_replaced:
        return old + np.arange(new), np.arange(old) + old * (generator.permutation(old) % 2)
    # A few new rows are repeated, so that they weigh as much in any summary as the fitted ones do.
    repeated = old + np.arange(max(old, new)) % new
    return repeated, generator.permutation(old + len(repeated))


def check_trial(
    program: Checked, fitted: Values, new: NewData, trial: Trial, parameters: Draws, generate: Generate
) -> None:
    """Refuses the prediction if mixing the rows changes their answers."""
    first, axis = next(iter(trial.axes.items()))
    old, count = fitted[first].shape[axis], new.values[first].shape[axis]
    if not old or not count:
        return
    advice = f"Work out any lag, time or summary as a column, or in `data`, or {_OWN_VARIABLES}."
    refusal = _refusal(
        f"The program's '{new.variable.name}' for a row changes with the other rows that are sent, as it "
        "does with a lag, a row's number or a summary of the rows. So it might not follow the model that "
        f"was fitted. {advice}"
    )
    if trial.is_replaced and any(
        each.declared.sizes.count(trial.size) > 1 for each in program.data if each.name in trial.axes
    ):
        raise refusal
    new_rows, order = _mixture(trial, old, count)
    both = {name: np.concatenate([fitted[name], new.values[name]], at) for name, at in trial.axes.items()}
    rows = [np.arange(old), new_rows, np.concatenate([np.arange(old), new_rows])[order]]
    data = [_with_rows(program, trial, new.values, both, each) for each in rows]

    width = sum(each.declared.width(data[-1]) for each in program.generated_quantities)
    repeats = int(np.clip(_VALUES_A_RUN // (_PARAMETER_DRAWS * max(width, len(order))), *_REPEATS))
    chosen = np.repeat(thinning(parameters.count, _PARAMETER_DRAWS), repeats)
    repeated = Draws(parameters.names, parameters.values[..., chosen])
    try:
        runs = [generate(each, repeated, seed) for seed, each in enumerate(data, 1)]
    except InputError as error:
        detail = f"The program fails on fitted and new rows together, so it cannot be checked. {error.detail}"
        raise _refusal(f"{detail} {advice}") from error

    for name in trial.quantities:
        lengths, places = list(map(len, rows)), order
        sizes = next(each.declared.sizes for each in program.generated_quantities if each.name == name)
        if trial.index and trial.size not in sizes:
            is_new = order[new.values[trial.index] - 1] >= old
            lengths, places = [len(is_new)] * 3, np.arange(len(is_new)) + len(is_new) * is_new
        of_old, of_new, mixed = (_by_row(run, name, each) for run, each in zip(runs, lengths, strict=True))
        if of_old is None or of_new is None or mixed is None or of_old.shape[1:] != mixed.shape[1:]:
            raise refusal
        for own, at in ((of_old, places), (of_new, places - len(of_old))):
            is_own = (at >= 0) & (at < len(own))
            pair = (each.reshape(-1, _PARAMETER_DRAWS, repeats) for each in (own[at[is_own]], mixed[is_own]))
            if is_own.any() and differ(*pair):
                raise refusal

"""The codes that Python sends by position must be those of the compiled program."""

import re

from riskfit.compiled import SOURCE
from riskfit.engine import bundle
from riskfit.model.distributions import DISTRIBUTIONS
from riskfit.model.families import FAMILIES


def found(file, pattern):
    return re.findall(pattern, (SOURCE / file).read_text())


def test_every_family_has_its_kernel_and_links_in_the_program():
    # A sequential family is fitted as a binomial.
    fitted = [each for each in FAMILIES.values() if not (each.ordinal and each.ordinal.is_sequential)]
    assert {each.kernel for each in fitted} == set(bundle.KERNELS)
    assert {each.zeros for each in fitted} == set(bundle.ZEROS)
    assert {link for each in fitted for link in each.links} == set(bundle.LINKS)


def test_the_channels_are_in_pythons_order():
    (names,) = found("families.hpp", r"enum Channel { (\w+), (\w+), (\w+), CHANNELS")
    assert [getattr(bundle, name) for name in names] == [0, 1, 2]


def test_every_prior_has_its_branch_in_the_program():
    branches = found("regression.stan", r"(?:code == (\d+)\) )?return .*; +// (\w+)")
    assert [name for _, name in branches] == list(bundle.PRIORS) == list(DISTRIBUTIONS)
    assert [int(code) for code, _ in branches[:-1]] == list(range(1, len(branches)))


def test_a_batch_holds_the_widest_vectors():
    (per_lane,) = found("batch.hpp", r"LANES = VECTOR_BYTES / (\d+)")
    widest = max(map(int, found("batch.hpp", r"VECTOR_BYTES = (\d+)")))
    assert widest // int(per_lane) == bundle.BATCH


def test_levels_are_ordered_as_they_are_eliminated():
    assert found("levels.hpp", r"ABREAST = (\d+)") == [str(bundle.ABREAST)]


def test_a_draws_statistics_are_named_in_the_order_written():
    (written,) = found("chain.cpp", r"std::array{(-z[^}]*)}")
    marks = ("z().V", "diverged", "energy", "move.steps", "move.depth", "move.step", "acceptance")
    names = ("lp", "diverging", "energy", "n_steps", "tree_depth", "step_size", "acceptance_rate")
    assert all(mark in value for mark, value in zip(marks, written.split(","), strict=True))
    assert names == bundle.STATS

// Each family's log density and gradient on a batch of cells, without the terms that hold no parameter.
#pragma once

#include "com_poisson.hpp"
#include "special.hpp"

namespace riskfit::RISKFIT_PRECISION {

// The order of KERNELS and ZEROS in riskfit/engine/bundle.py.
enum class Kernel {
  binomial, beta_binomial, poisson, negbinomial, gaussian, student, gamma, cumulative, com_poisson, weibull, baseline
};
enum class Zeros { plain, inflated, hurdle };

// A family reads up to three linear predictors. An ordered one has thresholds in the last two.
enum Channel { MU, DISPERSION, MIXING, CHANNELS, LOWER = DISPERSION, UPPER = MIXING };

struct Family {
  Kernel kernel;
  Link link;
  Zeros zeros;
};

struct Cells {
  // A gamma or a Weibull has log y here.
  Batch y;
  // Trials; for a Gaussian the variance of the cell's rows about y; for an ordered response the top level.
  Batch n;
  Batch weight;
};

struct Terms {
  Batch log_density, slope[CHANNELS];
};

// What follows from the last two channels alone, and so is computed once where they are constant.
struct Extras {
  Batch log_dispersion, dispersion, mixing, nu;
  Probability zero;
  Sloped normaliser;
};

inline void prepare(const Family& family, const Batch& dispersion, const Batch& mixing, Extras& extras) {
  const bool is_scale = family.kernel == Kernel::gaussian || family.kernel == Kernel::student;
  extras.log_dispersion = dispersion;
  extras.mixing = mixing;
  if (family.kernel == Kernel::cumulative || family.kernel == Kernel::baseline) return;
  // Far below this the counts are a Poisson's. Above it exp saturates, which would make a false mode.
  if (family.kernel == Kernel::negbinomial) extras.log_dispersion = min(dispersion, 600.0);
  extras.dispersion = exp(is_scale ? -dispersion : extras.log_dispersion);  // 1 / sigma, for a scale
  if (family.zeros != Zeros::plain) extras.zero = logistic(mixing);
  if (family.kernel == Kernel::gamma) extras.normaliser = gamma_normaliser(extras.dispersion, dispersion);
  if (family.kernel == Kernel::weibull) {
    // lgamma(1 + 1 / shape), the log of the mean over the scale.
    const Batch inverse = 1.0 / extras.dispersion, a = 1.0 + inverse, log_a = log1p(inverse);
    const Sloped rest = gamma_normaliser(a, log_a);
    extras.normaliser = {a * log_a - a - rest.value, (rest.slope / a - log_a) * inverse};
  }
  if (family.kernel == Kernel::student) {
    extras.nu = 1.0 + exp(mixing);
    extras.normaliser = log_rising_ratio(0.5 * extras.nu, log(0.5 * extras.nu), 0.5);
  }
}

RISKFIT_INLINE Terms binomial(const Batch& y, const Batch& n, const Probability& mu) {
  return {y * mu.log_p + (n - y) * mu.log_q, {y * mu.d_log_p + (n - y) * mu.d_log_q, 0.0, 0.0}};
}

// Two families have a term that holds no mean, only the dispersion and one count: the events, or the trials. It is
// left out of their densities except at zeros, so that it can be worked out once for each value of that count.
inline bool has_count_term(const Family& family) {
  return family.kernel == Kernel::negbinomial || family.kernel == Kernel::beta_binomial;
}

RISKFIT_INLINE const Batch& count_of(const Family& family, const Cells& cells) {
  return family.kernel == Kernel::negbinomial ? cells.y : cells.n;
}

// With its slope by the log of the dispersion.
inline Sloped count_term(const Family& family, const Batch& count, const Extras& extras) {
  const Sloped rising = log_rising_ratio(extras.dispersion, extras.log_dispersion, count);
  return family.kernel == Kernel::negbinomial ? rising : Sloped{-rising.value, -rising.slope};
}

inline Terms beta_binomial(const Batch& y, bool all_zero, const Batch& n, const Probability& mu, const Extras& extras) {
  const Batch &phi = extras.dispersion, &log_phi = extras.log_dispersion;
  const Sloped events = log_rising_ratio(phi * mu.p, log_phi + mu.log_p, y);
  const Sloped others = log_rising_ratio(phi * mu.q, log_phi + mu.log_q, n - y);
  const Sloped all = all_zero ? log_rising_ratio(phi, log_phi, n) : Sloped{0.0, 0.0};
  return {y * mu.log_p + (n - y) * mu.log_q + events.value + others.value - all.value,
          {(y + events.slope) * mu.d_log_p + (n - y + others.slope) * mu.d_log_q,
           events.slope + others.slope - all.slope, 0.0}};
}

RISKFIT_INLINE Terms poisson(const Batch& y, const Batch& eta) {
  const Batch mu = exp(eta);
  return {y * eta - mu, {y - mu, 0.0, 0.0}};
}

RISKFIT_INLINE Terms negbinomial(const Batch& y, const Batch& eta, const Extras& extras) {
  const Batch& shape = extras.dispersion;
  const Probability share = logistic(eta - extras.log_dispersion);
  return {y * eta + (shape + y) * share.log_q,
          {y * share.q - shape * share.p, shape * share.log_q + (shape + y) * share.p, 0.0}};
}

RISKFIT_INLINE Terms count(const Family& family, const Batch& y, bool all_zero, const Batch& n, const Batch& eta,
                           const Extras& extras) {
  switch (family.kernel) {
    case Kernel::binomial: return binomial(y, n, probability(family.link, eta));
    case Kernel::beta_binomial: return beta_binomial(y, all_zero, n, probability(family.link, eta), extras);
    case Kernel::poisson: return poisson(y, eta);
    default: return negbinomial(y, eta, extras);
  }
}

// A batch's counts are all zero or all positive wherever zeros have a source of their own. For a one-inflated
// binomial, "zero" stands for the rows in which every trial is an event.
RISKFIT_INLINE Terms count_with_zeros(const Family& family, const Cells& cells, bool all_zero, const Batch& eta,
                              const Extras& extras) {
  const Probability& zero = extras.zero;
  if (all_zero && family.zeros == Zeros::hurdle) return {zero.log_p, {0.0, 0.0, zero.q}};
  const Terms base = count(family, cells.y, all_zero, cells.n, eta, extras);
  if (family.zeros == Zeros::plain) return base;
  if (all_zero) {
    const Probability counted = logistic(base.log_density - extras.mixing);
    return {zero.log_p - counted.log_q,
            {counted.p * base.slope[MU], counted.p * base.slope[DISPERSION], zero.q - counted.p}};
  }
  Terms terms = {base.log_density + zero.log_q, {base.slope[MU], base.slope[DISPERSION], -zero.p}};
  if (family.zeros == Zeros::hurdle) {
    const Terms none = count(family, 0.0, true, cells.n, eta, extras);
    const Batch some = -expm1(none.log_density), odds = exp(none.log_density) / some;
    terms.log_density -= log(some);
    terms.slope[MU] += odds * none.slope[MU];
    terms.slope[DISPERSION] += odds * none.slope[DISPERSION];
  }
  return terms;
}

inline Terms location_scale(const Family& family, const Cells& cells, const Batch& eta, const Extras& extras) {
  const Batch& inverse_sigma = extras.dispersion;
  const Batch mu = family.link == Link::log ? exp(eta) : eta, z = (cells.y - mu) * inverse_sigma;
  const Batch d_mu = family.link == Link::log ? z * inverse_sigma * mu : z * inverse_sigma;
  if (family.kernel == Kernel::gaussian) {
    const Batch squares = z * z + cells.n * inverse_sigma * inverse_sigma;
    return {-0.5 * squares - extras.log_dispersion, {d_mu, squares - 1.0, 0.0}};
  }
  const Batch &nu = extras.nu, square = z * z, spread = log1p(square / nu), trust = (nu + 1.0) / (nu + square);
  const Batch d_log_nu = extras.normaliser.slope + 0.5 * (trust * square - nu * spread);
  return {extras.normaliser.value - extras.log_dispersion - 0.5 * (nu + 1.0) * spread,
          {trust * d_mu, trust * square - 1.0, d_log_nu * (nu - 1.0) / nu}};
}

inline Terms gamma(const Batch& log_y, const Batch& eta, const Extras& extras) {
  const Batch log_ratio = log_y - eta, excess = expm1(log_ratio), fit = extras.dispersion * (log_ratio - excess);
  return {extras.normaliser.value + fit, {extras.dispersion * excess, extras.normaliser.slope + fit, 0.0}};
}

// An outcome on the scale where its distribution has no parameter.
struct Standardised {
  Batch value, d_eta, d_dispersion;
};

// A piecewise baseline has it in eta at y = 0, and its rise from there to y = 1 as the dispersion.
inline Standardised log_cumulative_hazard(const Family& family, const Batch& y, const Batch& eta, const Extras& extras) {
  if (family.kernel == Kernel::baseline) return {eta + y * extras.log_dispersion, 1.0, y};
  const Batch &shape = extras.dispersion, z = shape * (y - eta + extras.normaliser.value);
  return {z, -shape, z + shape * extras.normaliser.slope};
}

inline Terms event_time(const Family& family, const Batch& y, const Batch& eta, const Extras& extras) {
  const Standardised z = log_cumulative_hazard(family, y, eta, extras);
  const Batch hazard = exp(z.value), residual = 1.0 - hazard, &second = extras.log_dispersion;
  const Sloped log_rise = family.kernel == Kernel::baseline ? Sloped{log(second), 1.0 / second} : Sloped{second, 1.0};
  return {log_rise.value + z.value - hazard, {residual * z.d_eta, log_rise.slope + residual * z.d_dispersion, 0.0}};
}

// Gives a function from the counts to their terms.
inline auto conway_maxwell(const Batch& eta, const Extras& extras) {
  const Batch above_least = min(extras.dispersion, 1e43);
  return [above_least, solved = com_poisson::solve(eta, com_poisson::LEAST_SHAPE + above_least)](const Batch& y) {
    const com_poisson::Density found = solved.at(y);
    return Terms{found.value, {found.d_eta, found.d_shape * above_least, 0.0}};
  };
}

__attribute__((noinline)) inline Terms conway_maxwell_count(const Batch& y, const Batch& eta, const Extras& extras) {
  return conway_maxwell(eta, extras)(y);
}

// The probability between two thresholds, taken in the nearer tail so that neither end rounds to one.
inline Terms cumulative(Link link, const Cells& cells, const Batch& eta, const Extras& thresholds) {
  const Batch from = thresholds.log_dispersion - eta;
  const Probability lower = probability(link, from), upper = probability(link, thresholds.mixing - eta);
  const Batch side = if_less(cells.y, 0.5, -1.0, if_less(cells.y, cells.n, from, 1.0));
  const auto pick = [&](const Batch& below, const Batch& above) { return if_less(side, 0.0, below, above); };
  const Batch near = pick(upper.log_p, lower.log_q), is_inner = cells.y * (cells.n - cells.y);
  const Batch gap = if_less(0.0, is_inner, pick(lower.log_p, upper.log_q) - near, -708.0), kept = -expm1(gap);
  const Batch d_near = pick(upper.d_log_p, lower.d_log_q) / kept;
  const Batch d_far = if_less(-708.0, gap, -exp(gap) * pick(lower.d_log_p, upper.d_log_q) / kept, 0.0);
  return {near + log(kept), {-d_near - d_far, pick(d_far, d_near), pick(d_near, d_far)}};
}

RISKFIT_INLINE Terms evaluate(const Family& family, const Cells& cells, bool all_zero, const Batch& eta,
                              const Extras& extras) {
  switch (family.kernel) {
    case Kernel::gaussian:
    case Kernel::student: return location_scale(family, cells, eta, extras);
    case Kernel::gamma: return gamma(cells.y, eta, extras);
    case Kernel::weibull:
    case Kernel::baseline: return event_time(family, cells.y, eta, extras);
    case Kernel::cumulative: return cumulative(family.link, cells, eta, extras);
    case Kernel::com_poisson: return conway_maxwell_count(cells.y, eta, extras);
    default: return count_with_zeros(family, cells, all_zero, eta, extras);
  }
}

}  // namespace riskfit::RISKFIT_PRECISION

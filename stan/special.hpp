// Links and gamma functions on batches, with derivatives, accurate far into the tails.
#pragma once

#include <cmath>
#include <utility>

#include "batch.hpp"

namespace riskfit::RISKFIT_PRECISION {

// The order of LINKS in riskfit/engine/bundle.py.
enum class Link { identity, log, logit, probit, cloglog };

constexpr double HALF_LOG_TWO_PI = 0.91893853320467274178;

// p is the inverse link of eta, and q = 1 - p. Derivatives are by eta.
struct Probability {
  Batch p, q, log_p, log_q, d_log_p, d_log_q;
};

RISKFIT_INLINE Probability logistic(const Batch& eta) {
  const Batch odds = exp(min(eta, -eta)), shared = log1p_of_fraction(odds);
  const Batch larger = 1.0 / (1.0 + odds), smaller = odds * larger;
  const Batch p = if_less(eta, 0.0, smaller, larger), q = if_less(eta, 0.0, larger, smaller);
  return {p, q, min(eta, 0.0) - shared, -max(eta, 0.0) - shared, q, -p};
}

// Mills's ratio, the normal's upper tail over its density. The library's erfc would take one lane at a time.
// It is t times a Chebyshev series in t = 5 / (5 + z), which 24 terms give to rounding for any z from zero up.
class Mills {
 public:
  Mills() {
    for (int node = 0; node < TERMS; ++node) {
      const long double angle = M_PIl * (node + 0.5) / TERMS, t = (1 + std::cos(angle)) / 2, z = 5 / t - 5;
      // Far out the tail underflows, and the continued fraction is exact.
      long double fraction = z;
      for (int n = 12; n; --n) fraction = z + n / fraction;
      const long double near = std::erfc(z * M_SQRT1_2l) * std::sqrt(M_PI_2l);
      const long double ratio = z > 30 ? 1 / fraction : near * std::exp(z * z / 2);
      for (int k = 0; k < TERMS; ++k) coefficient_[k] += ratio / t * std::cos(k * angle) * (k ? 2 : 1) / TERMS;
    }
  }

  RISKFIT_INLINE Batch operator()(const Batch& z) const {
    const Batch t = 5.0 / (5.0 + z), twice = 4.0 * t - 2.0;
    Batch last = 0.0, before = 0.0;
#pragma GCC unroll 24
    for (int k = TERMS - 1; k > 0; --k) before = std::exchange(last, twice * last + (coefficient_[k] - before));
    return t * (0.5 * twice * last + (coefficient_[0] - before));
  }

 private:
  static constexpr int TERMS = IS_ROUGH ? 10 : 24;
  double coefficient_[TERMS]{};
};

inline Probability probit(const Batch& eta) {
  static const Mills mills;
  const Batch z = max(eta, -eta), log_density = -0.5 * z * z - HALF_LOG_TWO_PI, density = exp(log_density);
  const Batch ratio = mills(z), tail = density * ratio, hazard = 1.0 / ratio, log_tail = log_density + log(ratio);
  const Batch bulk = 1.0 - tail, log_bulk = -log1p_of_fraction(tail / bulk), d_log_bulk = density / bulk;
  const auto pick = [&](const Batch& negative, const Batch& positive) {
    return if_less(eta, 0.0, negative, positive);
  };
  return {pick(tail, bulk),         pick(bulk, tail),         pick(log_tail, log_bulk),
          pick(log_bulk, log_tail), pick(hazard, d_log_bulk), -pick(d_log_bulk, hazard)};
}

inline Probability cloglog(const Batch& eta) {
  const Batch rate = exp(eta), p = -expm1(-rate), q = exp(-rate);
  return {p, q, if_less(eta, -36.0, eta, log(p)), -rate, if_less(rate, 700.0, rate * q / p, 0.0), -rate};
}

RISKFIT_INLINE Probability probability(Link link, const Batch& eta) {
  return link == Link::logit ? logistic(eta) : link == Link::probit ? probit(eta) : cloglog(eta);
}

// A value and its derivative.
struct Sloped {
  Batch value, slope;
};

// An argument below this is raised by as much, to where Stirling's series is exact to rounding.
constexpr double SHIFT = 8;

// lgamma(z) - (z - 1/2) log z + z - log(2π) / 2, given 1 / z.
RISKFIT_INLINE Sloped stirling_remainder(const Batch& inverse) {
  const Batch s = inverse * inverse;
  return {inverse * (1. / 12 + s * (-1. / 360 + s * (1. / 1260 + s * (-1. / 1680 + s * (1. / 1188))))),
          s * (-1. / 12 + s * (1. / 120 + s * (-1. / 252 + s * (1. / 240 + s * (-1. / 132)))))};
}

// (z + 1) (z + 2) … (z + 7), its factors paired about z + 4.
RISKFIT_INLINE Sloped shift_product(const Batch& z) {
  const Batch middle = z + 4.0, s = middle * middle;
  return {middle * (s - 1.0) * (s - 4.0) * (s - 9.0), s * (s * (7.0 * s - 70.0) + 147.0) - 36.0};
}

// lgamma(a + n) - lgamma(a) - n log a, with its derivative by log a.
inline Sloped log_rising_ratio(const Batch& a, const Batch& log_a, const Batch& n) {
  const Batch b = if_less(a, SHIFT, a + SHIFT, a), inverse = 1.0 / b, inverse_end = 1.0 / (b + n);
  const Batch growth = log1p(n * inverse);
  const Sloped start = stirling_remainder(inverse), end = stirling_remainder(inverse_end);
  const Batch value = (b + n - 0.5) * growth - n + end.value - start.value;
  const Batch slope = a * (growth + 0.5 * (inverse - inverse_end) + end.slope - start.slope) - n;

  const Batch small = min(a, SHIFT), top = small + n;
  const Sloped below = shift_product(small), above = shift_product(top);
  const Batch numerator = top * above.value, both = 1.0 / (numerator * below.value);
  const Batch undo = n * (log(b) - log_a) + log_a - log(numerator * numerator * both);
  const Batch d_numerator = above.value + top * above.slope;
  const Batch d_undo = 1.0 + small * both * (below.slope * numerator - d_numerator * below.value);
  return {if_less(0.0, n, value + if_less(a, SHIFT, undo, 0.0), 0.0),
          if_less(0.0, n, slope + if_less(a, SHIFT, d_undo, 0.0), 0.0)};
}

// a log a - a - lgamma(a), with its derivative by log a.
inline Sloped gamma_normaliser(const Batch& a, const Batch& log_a) {
  const Batch b = if_less(a, SHIFT, a + SHIFT, a), inverse = 1.0 / b, log_b = log(b), small = min(a, SHIFT);
  const Sloped remainder = stirling_remainder(inverse), product = shift_product(small);
  const Batch undo = small * (log_a - log_b) + SHIFT * (1.0 - log_b) + log_a + log(product.value);
  const Batch d_undo = 1.0 + small * (log_a - log_b + product.slope / product.value);
  return {0.5 * log_b - HALF_LOG_TWO_PI - remainder.value + if_less(a, SHIFT, undo, 0.0),
          a * (0.5 * inverse - remainder.slope) + if_less(a, SHIFT, d_undo, 0.0)};
}

}  // namespace riskfit::RISKFIT_PRECISION

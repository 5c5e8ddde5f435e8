// The log probability that an outcome lies beyond a limit or between two, with its gradient.
#pragma once

#include <initializer_list>

#include "families.hpp"

namespace riskfit::RISKFIT_PRECISION {

// The order of KINDS in riskfit/model/censoring/bounds.py. A cell has its limit in y, and an interval's end in n.
enum class Censoring { none, left, right, interval };

namespace censoring {

constexpr double TOLERANCE = 1e-14;
// Enough for a gamma's shape of 1e8, and for the largest count that may be censored.
constexpr int MOST_TERMS = 200000;

// Of an outcome of at most y, and of one above it.
struct Tails {
  Terms below, above;
};

inline Terms pick(const Batch& a, const Batch& b, const Terms& yes, const Terms& no) {
  Terms result{if_less(a, b, yes.log_density, no.log_density), {}};
  for (int channel = 0; channel < CHANNELS; ++channel)
    result.slope[channel] = if_less(a, b, yes.slope[channel], no.slope[channel]);
  return result;
}

inline Terms product(Terms a, const Terms& b, double power = 1) {
  a.log_density += power * b.log_density;
  for (int channel = 0; channel < CHANNELS; ++channel) a.slope[channel] += power * b.slope[channel];
  return a;
}

inline Terms either(const Terms& a, const Terms& b) {
  const Probability share = logistic(a.log_density - b.log_density);
  Terms result{max(a.log_density, b.log_density) - max(share.log_p, share.log_q), {}};
  for (int channel = 0; channel < CHANNELS; ++channel)
    result.slope[channel] = share.p * a.slope[channel] + share.q * b.slope[channel];
  return result;
}

inline Terms complement(const Terms& terms) {
  const Batch odds = exp(terms.log_density) / max(-expm1(terms.log_density), 1e-300);
  Terms rest{-log1p(odds), {}};
  for (int channel = 0; channel < CHANNELS; ++channel)
    rest.slope[channel] = if_less(terms.log_density, -708.0, 0.0, -odds * terms.slope[channel]);
  return rest;
}

// From the tail that was worked out, which is the lower one where `side` is negative.
inline Tails both(const Terms& near, const Batch& side) {
  const Terms far = complement(near);
  return {pick(side, 0.0, near, far), pick(side, 0.0, far, near)};
}

// The difference is taken in the nearer tail, so that neither end rounds to one.
inline Terms between(const Tails& from, const Tails& to) {
  const Batch& beyond = from.above.log_density;
  const Terms whole = pick(beyond, -0.7, from.above, to.below), cut = pick(beyond, -0.7, to.above, from.below);
  return product(whole, complement(product(cut, whole, -1)));
}

inline Tails through(const Probability& p, const Standardised& z) {
  return {{p.log_p, {p.d_log_p * z.d_eta, p.d_log_p * z.d_dispersion, 0.0}},
          {p.log_q, {p.d_log_q * z.d_eta, p.d_log_q * z.d_dispersion, 0.0}}};
}

RISKFIT_INLINE Sloped operator+(const Sloped& a, const Sloped& b) { return {a.value + b.value, a.slope + b.slope}; }
RISKFIT_INLINE Sloped operator+(const Sloped& a, const Batch& b) { return {a.value + b, a.slope}; }
RISKFIT_INLINE Sloped operator*(const Sloped& a, const Batch& b) { return {a.value * b, a.slope * b}; }
RISKFIT_INLINE Sloped operator*(const Sloped& a, const Sloped& b) {
  return {a.value * b.value, a.slope * b.value + a.value * b.slope};
}
RISKFIT_INLINE Sloped inverse(const Sloped& a) {
  const Batch value = 1.0 / a.value;
  return {value, -a.slope * value * value};
}
RISKFIT_INLINE Sloped pick(const Batch& a, const Batch& b, const Sloped& yes, const Sloped& no) {
  return {if_less(a, b, yes.value, no.value), if_less(a, b, yes.slope, no.slope)};
}
RISKFIT_INLINE bool any_less(const Batch& a, const Batch& b) { return sum(fold(if_less(a, b, 1.0, 0.0))) > 0; }

// Each of these runs only as long as the lanes where `wanted` is 1 need. The others may come out as anything.

// 1 + ratio(1) + ratio(1) ratio(2) + …
template <typename Ratio>
Sloped series(const Batch& wanted, Ratio ratio) {
  Sloped term{wanted, 0.0}, total{1.0, 0.0};
  for (int n = 1; n < MOST_TERMS && any_less(TOLERANCE * total.value, term.value); ++n)
    total = total + (term = term * ratio(n));
  return total;
}

// 1 / (denominator(0) + numerator(1) / (denominator(1) + …)), by Steed's method.
template <typename Numerator, typename Denominator>
Sloped fraction(const Batch& wanted, Numerator numerator, Denominator denominator) {
  Sloped ratio = inverse(denominator(0)), step = ratio, total = ratio;
  for (int n = 1; n < MOST_TERMS; ++n) {
    const Sloped above = numerator(n) * ratio;
    ratio = inverse(denominator(n) + above);
    total = total + (step = step * above * ratio * Batch(-1.0));
    const Batch size = max(max(step.value, -step.value), 0.01 * max(step.slope, -step.slope));
    if (!any_less(TOLERANCE * total.value, if_less(0.5, wanted, size, -1e300))) break;
  }
  return total;
}

// The incomplete gamma function. Slopes are by the log mean and the log shape.
inline Tails gamma_tails(const Batch& log_y, const Batch& eta, const Extras& extras) {
  const Sloped shape{extras.dispersion, extras.dispersion}, x = shape * exp(min(log_y - eta, 600.0));
  // The fraction is slow for small x, and the series loses few digits of the upper tail so near.
  const Batch side = x.value - shape.value - 3.0, is_low = if_less(side, 0.0, 1.0, 0.0), is_high = 1.0 - is_low;
  const Sloped low_x = x * is_low, gap = x + shape * Batch(-1.0);
  const Sloped low = series(is_low, [&](int n) { return low_x * inverse(shape + n); }) * inverse(shape);
  const Sloped high = fraction(
      is_high, [&](int n) { return (shape + -n) * Batch(n); }, [&](int n) { return gap + (2 * n + 1); });
  const Sloped ratio = pick(side, 0.0, low, high);
  const Terms density = gamma(log_y, eta, extras);
  const Batch d_shape = density.slope[DISPERSION] + ratio.slope / ratio.value;
  return both({density.log_density + log(ratio.value), {(is_high - is_low) / ratio.value, d_shape, 0.0}}, side);
}

// A count passes y if the (y + 1)th event, whose time is a gamma variable, comes within the period.
inline Tails poisson_tails(const Batch& y, const Batch& eta) {
  Extras events;
  const Batch log_events = log(events.dispersion = y + 1.0);
  events.normaliser = gamma_normaliser(events.dispersion, log_events);
  const Tails time = gamma_tails(eta, log_events, events);
  return {{time.above.log_density, {-time.above.slope[MU], 0.0, 0.0}},
          {time.below.log_density, {-time.below.slope[MU], 0.0, 0.0}}};
}

// Each tail is a multiple of the probability of y + 1: by a sum down to zero, or the incomplete beta's fraction.
inline Tails negbinomial_tails(const Batch& y, const Batch& eta, const Extras& extras) {
  const Probability share = logistic(eta - extras.log_dispersion);
  const Sloped shape{extras.dispersion, extras.dispersion}, p{share.p, -share.p * share.q};
  const Batch next = y + 1.0, log_next = log(next), side = (next + 1.0) - share.p * (next + shape.value + 2.0);
  const Batch is_low = if_less(side, 0.0, 1.0, 0.0), is_high = 1.0 - is_low;
  const auto down = [&](int n) { return inverse((shape + max(y - n, 0.0)) * p) * max(next - n, 0.0); };
  const auto numerator = [&](int n) {
    const int m = n / 2;
    const Sloped top = n % 2 ? (shape + (next + m)) * p * -(next + m) : (shape + -m) * p * Batch(m);
    return top * (1.0 / ((next + (n - 1)) * (next + n)));
  };
  const Sloped high = fraction(is_high, numerator, [](int) { return Sloped{1.0, 0.0}; });
  const Sloped ratio = pick(side, 0.0, down(0) * series(is_low, down), high);
  const Terms mass = negbinomial(next, eta, extras);
  const Sloped rising = log_rising_ratio(extras.dispersion, extras.log_dispersion, next);
  const Batch log_factorial = (next + 1.0) * log_next - next - gamma_normaliser(next, log_next).value;
  return both({mass.log_density + rising.value - log_factorial + log(ratio.value),
               {(is_high - is_low) * next / ratio.value,
                mass.slope[DISPERSION] + rising.slope + ratio.slope / ratio.value, 0.0}},
              side);
}

// Sums the probabilities from y away from the mean.
inline Tails conway_maxwell_tails(const Batch& y, const Batch& eta, const Extras& extras) {
  const Batch side = y + 1.0 - exp(eta), way = if_less(side, 0.0, -1.0, 1.0);
  Batch count = y + max(way, 0.0), weight = 1.0, total = 1.0;
  const auto terms_at = conway_maxwell(eta, extras);
  Terms near = terms_at(count);
  for (int n = 1; n < MOST_TERMS && any_less(TOLERANCE * total, weight); ++n) {
    const Terms next = terms_at(max(count = count + way, 0.0));
    total += weight = if_less(count, 0.0, 0.0, exp(next.log_density - near.log_density));
    for (Channel channel : {MU, DISPERSION})
      near.slope[channel] += weight / total * (next.slope[channel] - near.slope[channel]);
  }
  near.log_density += log(total);
  return both(near, side);
}

// Of the family without its extra zeros.
__attribute__((noinline)) inline Tails tails(const Family& family, const Batch& y, const Batch& eta, const Extras& extras) {
  switch (family.kernel) {
    case Kernel::poisson: return poisson_tails(y, eta);
    case Kernel::negbinomial: return negbinomial_tails(y, eta, extras);
    case Kernel::com_poisson: return conway_maxwell_tails(y, eta, extras);
    case Kernel::gamma: return gamma_tails(y, eta, extras);
    case Kernel::gaussian: {
      const Batch mu = family.link == Link::log ? exp(eta) : eta, z = (y - mu) * extras.dispersion;
      return through(probit(z), {z, -extras.dispersion * (family.link == Link::log ? mu : 1.0), -z});
    }
    default: {
      const Standardised z = log_cumulative_hazard(family, y, eta, extras);
      return through(cloglog(z.value), z);
    }
  }
}

}  // namespace censoring

__attribute__((noinline)) inline Terms censored(const Family& family, Censoring kind, const Cells& cells, Batch eta,
                                                const Extras& extras) {
  using namespace censoring;
  if (kind == Censoring::right && (family.kernel == Kernel::weibull || family.kernel == Kernel::baseline)) {
    // The commonest case by far needs neither the other tail nor a logarithm.
    const Standardised z = log_cumulative_hazard(family, cells.y, eta, extras);
    const Batch log_above = -exp(z.value);
    return {log_above, {log_above * z.d_eta, log_above * z.d_dispersion, 0.0}};
  }
  const Tails at = tails(family, cells.y, eta, extras);
  const bool is_left = kind == Censoring::left;
  Terms counted = is_left ? at.below : at.above;
  if (kind == Censoring::interval) counted = between(at, tails(family, cells.n, eta, extras));
  if (family.zeros == Zeros::plain) return counted;
  const Terms zero{extras.zero.log_p, {0.0, 0.0, extras.zero.q}};
  if (family.zeros == Zeros::hurdle) {
    const Terms none = count(family, 0.0, true, 0.0, eta, extras), some = complement(none);
    counted = product(is_left ? between({none, some}, at) : counted, some, -1);
  }
  counted = product(counted, {extras.zero.log_q, {0.0, 0.0, -extras.zero.p}});
  // No lower limit is below zero, so only an outcome that has none may be one of the extra zeros.
  if (!is_left) return counted;
  return family.zeros == Zeros::hurdle ? pick(cells.y, 0.5, zero, either(zero, counted)) : either(zero, counted);
}

}  // namespace riskfit::RISKFIT_PRECISION

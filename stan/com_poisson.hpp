// The Conway-Maxwell-Poisson log density by its mean. riskfit/model/families/com_poisson.py explains the method.
#pragma once

#include "special.hpp"

namespace riskfit::RISKFIT_PRECISION::com_poisson {

constexpr double LEAST_SHAPE = 0.1, SERIES_MEAN = 30, SERIES_VARIANCE = 1.5;
// More than the sum needs at the least shape and the largest mean that the series does not take.
constexpr int MOST_TERMS = 600;

// log P(y) = (y - centre + 1) tilt - shape * excess - log_total, where excess = -log Poisson(y; centre) - base.
struct Solved {
  Batch centre, tilt, base, log_total, variance;
  Batch mean_excess, excess_slope;  // the excess's mean, and the slope of its regression on y
};

// -log Poisson(y; y), for y >= 1.
inline Batch own_surprise(const Batch& y) {
  const Batch log_y = log(y);
  return log_y - gamma_normaliser(y, log_y).value;
}

inline double largest(const Batch& values) {
  double most = 0;
  for (int lane = 0; lane < LANES; ++lane) most = values[lane] > most ? values[lane] : most;
  return most;
}

inline Solved by_series(const Batch& mu, const Batch& shape) {
  constexpr int ORDERS = 6;
  constexpr double SERIES[ORDERS][4] = {{1, 0, 0, 24},      {1, 0, 0, 48},
                                        {161, -9, 0, 5760}, {367, -43, 0, 5760},
                                        {601285, -105722, 1525, 2903040}, {636688, -146675, 4987, 725760}};
  const Batch square = shape * shape, inverse = 1.0 / shape, first = mu + 0.5 - 0.5 * inverse;
  Sloped terms[ORDERS];  // slopes are by log shape, with the centre held
  for (int k = 0; k < ORDERS; ++k) {
    const double a = SERIES[k][0] / SERIES[k][3], b = SERIES[k][1] / SERIES[k][3], c = SERIES[k][2] / SERIES[k][3];
    const Batch factor = a + square * (b + square * c), value = (square - 1.0) * factor;
    terms[k] = {value, 2.0 * square * (factor + (square - 1.0) * (b + 2 * c * square)) - (k + 1.0) * value};
  }
  Batch centre = first, ratio = inverse / centre;
  // The series with each term multiplied by a power of its order.
  const auto total = [&](Batch Sloped::*part, int power) {
    Batch result = 0.0;
    for (int k = ORDERS; k; --k) result = (result + terms[k - 1].*part * (power == 2 ? k * k : power ? k : 1)) * ratio;
    return result;
  };
  for (int step = 0; step < 3; ++step) centre = first + total(&Sloped::value, 1) * inverse, ratio = inverse / centre;
  const Batch base = 0.5 * log(centre) + HALF_LOG_TWO_PI;
  const Batch variance = (centre + total(&Sloped::value, 2) * inverse) * inverse;
  const Batch drift = 0.5 - total(&Sloped::value, 1) + total(&Sloped::slope, 1);
  return {centre, 0.0, base, base - 0.5 * log(shape) + total(&Sloped::value, 0), variance,
          (0.5 - total(&Sloped::slope, 0)) * inverse, drift * inverse * inverse / variance};
}

// The counts on one side of the mean, by their distance k from the nearest.
struct Side {
  int count;
  Batch ratio[MOST_TERMS], excess[MOST_TERMS];
  Batch m0, m1, m2, e0, e1;  // sums of the weights times 1, k and k², and times the excess and k excess

  Side(int count, double way, const Batch& centre, const Batch& shape) : count(count) {
    Batch total = 0.0;
    const Batch unit = way / centre;
    for (int k = 1; k <= count; ++k) {
      const Batch left = centre + way * k, step = way * log(max(1.0 + k * unit, 1e-300));
      ratio[k] = if_less(left, 0.5, 0.0, exp(-shape * step));
      excess[k] = total = total + step;
    }
  }

  void sum(Batch weight, const Batch& growth) {
    m0 = weight, m1 = m2 = e0 = e1 = 0.0;
    for (int k = 1; k <= count; ++k) {
      weight *= ratio[k] * growth;
      const Batch lever = k * weight;
      m0 += weight, m1 += lever, m2 += k * lever, e0 += excess[k] * weight, e1 += excess[k] * lever;
    }
  }
};

inline Solved by_sum(const Batch& mu, const Batch& shape) {
  Batch floor;
  for (int lane = 0; lane < LANES; ++lane) floor[lane] = std::floor(mu[lane]);
  const Batch centre = floor + 1.0, part = max(mu - floor, 1e-16 * min(floor, 1.0));
  const double lag = largest(10.0 / shape);
  const int count = std::fmin(lag + std::sqrt(lag * lag + 60 * largest((mu + 1.0) / shape)) + 1, MOST_TERMS - 1);
  Side up(count, 1, centre, shape), down(std::fmin(count, largest(floor)), -1, centre, shape);
  Batch tilt = log(mu / centre) + max(min((shape - 1.0) * log((mu + 0.5) / centre), 1.0), -1.0), step, rise, fall;
  for (int iteration = 0; iteration < 30; ++iteration) {
    const Batch growth = exp(tilt);
    up.sum(growth, growth), down.sum(1.0, 1.0 / growth);
    const Batch above = up.m1 + (1.0 - part) * up.m0, below = down.m1 + part * down.m0;
    rise = up.m2 + (1.0 - part) * up.m1 + above, fall = down.m2 + part * down.m1;
    tilt += step = log(below / above) / (rise / above + fall / below);
    if (largest(step * step) < 1e-18) break;
  }
  const Batch total = up.m0 + down.m0, covariance = up.e1 + (1.0 - part) * up.e0 - down.e1 - part * down.e0;
  return {centre, tilt, own_surprise(centre), log(total) + part * step, (rise + fall) / total,
          (up.e0 + down.e0) / total, covariance / (rise + fall)};
}

struct Density {
  Batch value, d_eta, d_shape;
};

inline Density density(const Batch& y, const Batch& mu, const Batch& shape, const Solved& s, bool is_summed) {
  const Batch gap = y - s.centre, some = max(y, 1.0), size = log1p(max(gap, -gap) / min(some, s.centre));
  Batch excess = y * (if_less(gap, 0.0, -size, size) + own_surprise(some) / some) - gap - s.base;
  // Under a huge shape, rounding must not tell apart the two counts that share all the mass.
  if (is_summed) excess = if_less(gap * (gap + 1.0), 0.5, 0.0, excess);
  return {(gap + 1.0) * s.tilt - shape * excess - s.log_total, (y - mu) * (mu / s.variance),
          s.mean_excess - excess + (y - mu) * s.excess_slope};
}

// The distribution of each lane. Solving for it costs far more than any count's density then does.
class Distribution {
 public:
  RISKFIT_INLINE Distribution(const Batch& eta, const Batch& shape) : mu_(exp(min(max(eta, -600.0), 300.0))), shape_(shape) {
    is_wide_ = if_less(mu_ * min(shape, 1.0), SERIES_MEAN, 0.0, if_less(mu_, SERIES_VARIANCE * shape, 0.0, 1.0));
    wide_lanes_ = sum(fold(is_wide_));
    if (wide_lanes_ > 0) wide_ = by_series(pick(mu_, SERIES_MEAN), pick(shape, 1.0));
    if (wide_lanes_ < LANES) narrow_ = by_sum(pick(0.5, mu_), shape);
  }

  Density at(const Batch& y) const {
    Density wide{0.0, 0.0, 0.0}, narrow = wide;
    if (wide_lanes_ > 0) wide = density(y, mu_, shape_, wide_, false);
    if (wide_lanes_ < LANES) narrow = density(y, mu_, shape_, narrow_, true);
    return {pick(wide.value, narrow.value), pick(wide.d_eta, narrow.d_eta), pick(wide.d_shape, narrow.d_shape)};
  }

 private:
  Batch mu_, shape_, is_wide_;
  double wide_lanes_;
  Solved wide_{}, narrow_{};

  Batch pick(const Batch& wide, const Batch& narrow) const { return if_less(0.5, is_wide_, wide, narrow); }
};

__attribute__((noinline)) inline Distribution solve(const Batch& eta, const Batch& shape) { return {eta, shape}; }

}  // namespace riskfit::RISKFIT_PRECISION::com_poisson

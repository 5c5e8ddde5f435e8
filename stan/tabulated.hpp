// Interpolates in each level's tables, which riskfit/analyses/regression/groups/level_likelihoods.py explains.
#pragma once

#include <cstring>

#include "batch.hpp"

namespace riskfit {

// A batch of places in an array. Lanes past the last place are copies of it.
struct Places {
  int count, place[LANES];

  // From `first` up to `end`, or else those entries of `chosen`.
  Places(std::int64_t first, std::int64_t end, const std::int64_t* chosen = nullptr)
      : count(std::min<std::int64_t>(LANES, end - first)) {
    for (int lane = 0; lane < LANES; ++lane) {
      const std::int64_t at = std::min(first + lane, end - 1);
      place[lane] = chosen ? chosen[at] : at;
    }
  }

  template <typename Value>
  Batch read(const Value* values, std::int64_t stride = 1) const {
    Batch batch;
    for (int lane = 0; lane < LANES; ++lane) batch[lane] = values[place[lane] * stride];
    return batch;
  }

  template <typename Value>
  void write(const Batch& batch, Value* values, std::int64_t stride = 1) const {
    for (int lane = 0; lane < count; ++lane) values[place[lane] * stride] = batch[lane];
  }
};

// A table holds the depths of a function that is at most zero, which a cubic follows well even far out.
constexpr double SOFTNESS = 10;
RISKFIT_INLINE Batch depth_of(const Batch& value, double softness = SOFTNESS) { return log1p(value * (-1 / softness)); }
RISKFIT_INLINE Batch value_at(const Batch& depth, double softness = SOFTNESS) { return -softness * expm1(depth); }

enum Curve { LIKELIHOOD, HIGH_TAIL, LOW_TAIL, CURVES };

// The fields of `LevelLikelihoods`.
struct Likelihoods {
  std::int64_t levels, nodes;
  const double *centre, *width, *step;
  const float* depths;  // levels × curves × nodes
  const double *peak, *log_area, *ties_high, *ties_low;
  const bool* is_at_edge;
};

// The functions of a batch of levels.
class Curves {
 public:
  Curves(const Likelihoods& all, const Places& levels)
      : all_(all),
        levels_(levels),
        centre_(levels.read(all.centre)),
        per_width_(1.0 / levels.read(all.width)),
        per_step_(1.0 / levels.read(all.step)) {}

  // `curve` holds each lane's `Curve`.
  Batch at(const Batch& point, const Batch& curve = LIKELIHOOD) const {
    const Batch steps = asinh((point - centre_) * per_width_) * per_step_;
    const Batch place = min(max(steps + all_.nodes / 2, 1.0), all_.nodes - 2.001);
    const Batch usable = if_less(1.0, place, place, 1.0);  // NaN has no node
    int node[LANES], table[LANES];
    for (int lane = 0; lane < LANES; ++lane)
      node[lane] = usable[lane], table[lane] = levels_.place[lane] * CURVES + int(curve[lane]);
    float near[LANES][4];
    for (int lane = 0; lane < LANES; ++lane)
      std::memcpy(near[lane], all_.depths + table[lane] * all_.nodes + node[lane] - 1, sizeof near[0]);
    Batch t, a, b, c, d;
    for (int lane = 0; lane < LANES; ++lane) {
      t[lane] = place[lane] - node[lane];
      a[lane] = near[lane][0], b[lane] = near[lane][1], c[lane] = near[lane][2], d[lane] = near[lane][3];
    }
    // The cubic through the four nearest nodes, in Newton's form.
    const Batch bend = (a + c - 2.0 * b) * 0.5 + (t + 1.0) * (d - a + 3.0 * (b - c)) * (1.0 / 6);
    return value_at(b + t * (c - b + (t - 1.0) * bend));
  }

 private:
  const Likelihoods& all_;
  const Places levels_;
  const Batch centre_, per_width_, per_step_;

  static RISKFIT_INLINE Batch asinh(const Batch& x) {
    const Batch size = min(max(x, -x), 1e100), square = size * size + 1.0;
    const Batch found = log(size + square * inverse_sqrt(square));
    return if_less(x, 0.0, -found, found);
  }
};

}  // namespace riskfit

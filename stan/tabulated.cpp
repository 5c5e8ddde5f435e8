// Interpolates in each level's table, for riskfit/analyses/regression/groups/level_likelihoods.py, which explains them.
#include "batch.hpp"

namespace riskfit {
namespace {

struct Lookups {
  std::int64_t count, levels, nodes;
  const double* point;        // any number × levels
  const std::int64_t* level;  // the rest are indexed by these
  const double *centre, *width, *step;
  const float* table;  // × nodes
  double* found;       // expm1 of the table's value at each point
};

RISKFIT_INLINE Batch asinh(const Batch& x) {
  const Batch size = min(max(x, -x), 1e100), square = size * size + 1.0;
  const Batch found = log(size + square * inverse_sqrt(square));
  return if_less(x, 0.0, -found, found);
}

void fill(const Lookups& lookups) {
  const std::int64_t middle = lookups.nodes / 2;
  for (std::int64_t first = 0, column = 0; first < lookups.count; first += LANES) {
    const int lanes = std::min<std::int64_t>(LANES, lookups.count - first);
    Batch distance = 0.0, width = 1.0, step = 1.0, t = 0.0, a = 0.0, b = 0.0, c = 0.0, d = 0.0;
    const float* table[LANES];
    for (int lane = 0; lane < lanes; ++lane) {
      const std::int64_t level = lookups.level[column];
      if (++column == lookups.levels) column = 0;
      distance[lane] = lookups.point[first + lane] - lookups.centre[level];
      width[lane] = lookups.width[level], step[lane] = lookups.step[level];
      table[lane] = lookups.table + level * lookups.nodes;
    }
    const Batch place = min(max(asinh(distance / width) / step + middle, 1.0), lookups.nodes - 2.001);
    for (int lane = 0; lane < lanes; ++lane) {
      const int node = place[lane] >= 1 ? place[lane] : 1;  // NaN has no node
      const float* near = table[lane] + node;
      t[lane] = place[lane] - node, a[lane] = near[-1], b[lane] = near[0], c[lane] = near[1], d[lane] = near[2];
    }
    // The cubic through the four nearest nodes, in Newton's form.
    const Batch bend = (a + c - 2.0 * b) * 0.5 + (t + 1.0) * (d - a + 3.0 * (b - c)) * (1.0 / 6);
    const Batch found = expm1(b + t * (c - b + (t - 1.0) * bend));
    for (int lane = 0; lane < lanes; ++lane) lookups.found[first + lane] = found[lane];
  }
}

}  // namespace
}  // namespace riskfit

extern "C" __attribute__((visibility("default"))) bool tabulated(const riskfit::Lookups* lookups) {
  riskfit::fill(*lookups);
  return true;
}

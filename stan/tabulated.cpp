// Makes and reads each level's tables, for riskfit/analyses/regression/groups/level_likelihoods.py.
#include "tabulated.hpp"

namespace riskfit {
namespace {

RISKFIT_INLINE Batch log_add_exp(const Batch& a, const Batch& b) {
  // The floor changes no sum, and keeps clear of subnormal numbers, which are slow.
  return max(a, b) + log1p_of_fraction(exp(max(min(a - b, b - a), -100.0)));
}

// The log of the integral over a gap between nodes, taking the logarithm to be straight there.
RISKFIT_INLINE Batch log_integral(const Batch& gap, const Batch& left, const Batch& right) {
  const Batch fall = min(min(left - right, right - left), -1e-100);
  return max(left, right) + log(gap * expm1(fall) / fall);
}

}  // namespace
}  // namespace riskfit

using namespace riskfit;

// From levels × nodes of points and their log likelihoods, which peak at zero, it gives the `depths` and `log_area` of
// `Likelihoods`. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool tabulate(std::int64_t levels, std::int64_t nodes,
                                                                const double* points, const double* values,
                                                                float* depths, double* log_area) try {
  Batches value(nodes), area(nodes - 1), rising(nodes), falling(nodes);
  const std::int64_t last = nodes - 1;
  for (std::int64_t first = 0; first < levels; first += LANES) {
    const Places own(first, levels);
    for (std::int64_t at = 0; at < nodes; ++at) value[at] = own.read(values + at, nodes);
    for (std::int64_t at = 0; at < last; ++at)
      area[at] = log_integral(own.read(points + at + 1, nodes) - own.read(points + at, nodes), value[at], value[at + 1]);
    // The area beyond the grid is unknown, so each tail ends level.
    rising[0] = rising[1] = area[0], falling[last] = falling[last - 1] = area[last - 1];
    for (std::int64_t at = 2; at < nodes; ++at) {
      rising[at] = log_add_exp(rising[at - 1], area[at - 1]);
      falling[last - at] = log_add_exp(falling[last - at + 1], area[last - at]);
    }
    for (std::int64_t at = 0; at < nodes; ++at) {
      own.write(depth_of(value[at]), depths + LIKELIHOOD * nodes + at, CURVES * nodes);
      own.write(depth_of(rising[at] - rising[last]), depths + HIGH_TAIL * nodes + at, CURVES * nodes);
      own.write(depth_of(falling[at] - falling[0]), depths + LOW_TAIL * nodes + at, CURVES * nodes);
    }
    own.write(rising[last], log_area);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Gives each level's log likelihood at a point of its own.
extern "C" __attribute__((visibility("default"))) bool tabulated(const Likelihoods* all, const double* points,
                                                                 double* found) {
  for (std::int64_t first = 0; first < all->levels; first += LANES) {
    const Places own(first, all->levels);
    own.write(Curves(*all, own).at(own.read(points)), found);
  }
  return true;
}

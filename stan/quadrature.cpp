// The Jacobi matrix of each draw's levels, from which riskfit/analyses/regression/groups/average_level.py takes a
// Gaussian quadrature rule. It holds the recurrence of the polynomials that are orthogonal over the levels, which
// Stieltjes's procedure finds one degree at a time.
#include <cmath>

#include "table.hpp"

namespace riskfit {
namespace {

struct Levels {
  std::int64_t count, draws, points, has_masses;
  const double *value, *mass;  // levels × draws
  const double *centre, *sd;   // for each draw, to standardise the values
  // Points × draws. The second holds the whole mass, and then the square of each entry beside the diagonal.
  double *diagonal, *square;
};

// Where the levels have no more distinct values, the remaining points get no weight.
constexpr double LEAST_SQUARE = 1e-12;

void fill(const Levels& levels) {
  Table score(levels.count), mass(levels.count), centre(1), sd(1), diagonal(levels.points), square(levels.points);
  std::fill(mass.begin(), mass.end(), 1.0);
  for (std::int64_t first = 0; first < levels.draws; first += LANES) {
    score.load(levels.value, first, levels.draws);
    if (levels.has_masses) mass.load(levels.mass, first, levels.draws);
    centre.load(levels.centre, first, levels.draws), sd.load(levels.sd, first, levels.draws);
    const Batch scale = 1.0 / sd[0];
    for (Batch& each : score) each = (each - centre[0]) * scale;

    Batch last_norm = 1.0;
    for (std::int64_t degree = 0; degree < levels.points; ++degree) {
      Batch norm = 0.0, moment = 0.0;
      for (std::int64_t level = 0; level < levels.count; ++level) {
        Batch before = 0.0, polynomial = 1.0;
        for (std::int64_t k = 0; k < degree; ++k) {
          const Batch next = (score[level] - diagonal[k]) * polynomial - square[k] * before;
          before = polynomial, polynomial = next;
        }
        const Batch share = mass[level] * polynomial * polynomial;
        norm += share, moment += share * score[level];
      }
      const Batch ratio = norm / last_norm;
      square[degree] = if_less(LEAST_SQUARE, ratio, ratio, 0.0);
      diagonal[degree] = if_less(LEAST_SQUARE, ratio, moment / norm, 0.0);
      last_norm = if_less(LEAST_SQUARE, ratio, norm, INFINITY);
    }
    diagonal.store(levels.diagonal, first, levels.draws);
    square.store(levels.square, first, levels.draws);
  }
}

}  // namespace
}  // namespace riskfit

// Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool jacobi_matrices(const riskfit::Levels* levels) try {
  riskfit::fill(*levels);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

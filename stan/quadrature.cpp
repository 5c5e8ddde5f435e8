// A Gaussian quadrature rule over each draw's levels, for riskfit/analyses/regression/groups/average_level.py.
//
// Stieltjes's procedure finds the recurrence of the polynomials that are orthogonal over the levels, one degree at
// a time. The eigenvalues of its Jacobi matrix are the points, and its eigenvectors give the weights (Golub and
// Welsch 1969).
#include <cmath>

#include "table.hpp"

namespace riskfit {
namespace {

struct Levels {
  std::int64_t count, draws, points, has_masses;
  const double *value, *mass;  // levels × draws
  const double *centre, *sd;   // for each draw, to standardise the values
  double *point, *weight;      // points × draws
};

// Where the levels have no more distinct values, the remaining points get no weight.
constexpr double LEAST_SQUARE = 1e-12;
// The values are standardised, and each sweep about doubles the digits.
constexpr double NEGLIGIBLE = 1e-24;
constexpr int MOST_SWEEPS = 20;

// Leaves the eigenvalues on the diagonal, and the first entry of each eigenvector in `top`. Jacobi's rotations
// suit a batch, since every matrix takes the same steps.
void diagonalise(Table& matrix, Table& top) {
  const std::int64_t size = top.count;
  for (int sweep = 0; sweep < MOST_SWEEPS; ++sweep) {
    Batch left = 0.0;
    for (std::int64_t p = 0; p < size; ++p)
      for (std::int64_t q = p + 1; q < size; ++q) {
        const Batch entry = matrix[p * size + q], gap = matrix[q * size + q] - matrix[p * size + p];
        const Batch squares = gap * gap + 4.0 * entry * entry + 1e-300, root = squares * inverse_sqrt(squares);
        const Batch tangent = 2.0 * entry / (gap + if_less(gap, 0.0, -root, root));
        const Batch cosine = inverse_sqrt(1.0 + tangent * tangent), sine = tangent * cosine;
        const auto rotate = [&](Batch& a, Batch& b) {
          const Batch turned = cosine * a - sine * b;
          b = sine * a + cosine * b, a = turned;
        };
        for (std::int64_t k = 0; k < size; ++k) rotate(matrix[k * size + p], matrix[k * size + q]);
        for (std::int64_t k = 0; k < size; ++k) rotate(matrix[p * size + k], matrix[q * size + k]);
        rotate(top[p], top[q]);
        left += if_less(NEGLIGIBLE, entry * entry, 1.0, 0.0);
      }
    if (!sum(fold(left))) return;
  }
}

void fill(const Levels& levels) {
  Table score(levels.count), mass(levels.count), centre(1), sd(1), diagonal(levels.points), square(levels.points);
  Table matrix(levels.points * levels.points), top(levels.points);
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

    // The first square is the whole mass, and the others are those of the entries beside the diagonal.
    std::fill(matrix.begin(), matrix.end(), 0.0), std::fill(top.begin(), top.end(), 0.0), top[0] = 1.0;
    for (std::int64_t k = 0, at = 0; k < levels.points; ++k, at += levels.points + 1) {
      matrix[at] = diagonal[k];
      if (k) matrix[at - 1] = matrix[at - levels.points] = 1.0 / inverse_sqrt(square[k]);
    }
    diagonalise(matrix, top);
    for (std::int64_t k = 0; k < levels.points; ++k)
      diagonal[k] = matrix[k * (levels.points + 1)], top[k] *= top[k] * square[0];
    diagonal.store(levels.point, first, levels.draws);
    top.store(levels.weight, first, levels.draws);
  }
}

}  // namespace
}  // namespace riskfit

// Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool quadrature_rules(const riskfit::Levels* levels) try {
  riskfit::fill(*levels);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

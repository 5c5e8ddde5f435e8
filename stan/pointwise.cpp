// Each row's log-likelihood under every draw, by the sampler's own kernels. riskfit/engine/pointwise.py loads this
// as a library, so that the draws are read where they lie.
#include <algorithm>
#include <vector>

#include "censoring.hpp"

namespace riskfit {
namespace {

// A channel's design matrix by rows, with one row for each cell.
struct Linear : Rows {
  const double* offset;
  std::int64_t varies;  // from cell to cell
};

struct Problem {
  std::int64_t kernel, link, zeros, draws;
  const void* const* parameter;  // the draws of each column
  const bool* is_single;
  const std::int64_t* first_cell;  // of each row, and then the end
  const double *y, *n;
  const bool* is_zero;
  const std::int64_t* censoring;
  Linear channel[CHANNELS];
};

// Draws past the last are copies of it.
template <typename Real>
RISKFIT_INLINE Batch load(const void* draws, std::int64_t first, std::int64_t count) {
  typedef Real Narrow __attribute__((vector_size(sizeof(Real) * WIDTH), aligned(sizeof(Real))));
  const Real* values = static_cast<const Real*>(draws) + first;
  Batch batch;
  if (first + LANES <= count)
    EACH_VECTOR batch.part[v] = __builtin_convertvector(reinterpret_cast<const Narrow*>(values)[v], Vector);
  else
    batch = [=]() __attribute__((noinline)) {
      Batch last;
      for (int lane = 0; lane < LANES; ++lane) last[lane] = values[std::min<std::int64_t>(lane, count - first - 1)];
      return last;
    }();
  return batch;
}

RISKFIT_INLINE Batch value(const Problem& problem, Channel channel, std::int64_t cell, std::int64_t first) {
  const Linear& linear = problem.channel[channel];
  Batch eta = linear.offset[cell];
  for (std::int64_t entry = linear.start[cell]; entry < linear.start[cell + 1]; ++entry) {
    const std::int64_t column = linear.column[entry];
    const void* draws = problem.parameter[column];
    eta += linear.value[entry] * (problem.is_single[column] ? load<float>(draws, first, problem.draws)
                                                            : load<double>(draws, first, problem.draws));
  }
  return eta;
}

// Inlining everything lets the compiler drop the kernels' slopes.
__attribute__((flatten)) void fill(const Problem& problem, std::int64_t row, std::int64_t end, float* below,
                                   double* largest) {
  const Family family{Kernel(problem.kernel), Link(problem.link), Zeros(problem.zeros)};
  const bool extras_vary = problem.channel[DISPERSION].varies || problem.channel[MIXING].varies;
  const size_t batches = (problem.draws + LANES - 1) / LANES;
  std::vector<Extras> by_batch(extras_vary ? 1 : batches);
  std::vector<Batch> total(batches), count_terms(batches);
  double counted = -1;
  for (bool is_first = true; row < end; ++row, below += problem.draws) {
    for (std::int64_t cell = problem.first_cell[row]; cell < problem.first_cell[row + 1]; ++cell, is_first = false) {
      const Cells here{problem.y[cell], problem.n[cell], 1.0};
      const Censoring kind = Censoring(problem.censoring[cell]);
      const bool is_zero = problem.is_zero[cell], is_exact = kind == Censoring::none;
      const bool has_term = has_count_term(family) && is_exact && !is_zero;
      const bool is_new_count = has_term && (extras_vary || count_of(family, here)[0] != counted);
      for (size_t batch = 0; batch < batches; ++batch) {
        const auto at = [&](Channel channel) { return value(problem, channel, cell, batch * LANES); };
        Extras& extras = by_batch[extras_vary ? 0 : batch];
        if (extras_vary || is_first) prepare(family, at(DISPERSION), at(MIXING), extras);
        if (is_new_count) count_terms[batch] = count_term(family, count_of(family, here), extras).value;
        const Batch eta = at(MU);
        Batch density = is_exact ? evaluate(family, here, is_zero, eta, extras).log_density
                                 : censored(family, kind, here, eta, extras).log_density;
        if (has_term) density += count_terms[batch];
        total[batch] = cell == problem.first_cell[row] ? density : total[batch] + density;
      }
      if (has_term) counted = count_of(family, here)[0];
    }
    Batch most = total[0];
    for (const Batch& batch : total) most = max(most, batch);
    const double top = *largest++ = *std::max_element(&most[0], &most[0] + LANES), *values = &total[0][0];
    for (std::int64_t draw = 0; draw < problem.draws; ++draw) below[draw] = values[draw] - top;
  }
}

}  // namespace
}  // namespace riskfit

// Gives each row's largest value, and every value's distance below that. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool log_likelihoods(const riskfit::Problem* problem,
                                                                       std::int64_t first, std::int64_t end,
                                                                       float* below, double* largest) try {
  riskfit::fill(*problem, first, end, below, largest);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

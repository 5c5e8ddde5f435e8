// Each row's log-likelihood under every draw, by the sampler's own kernels. riskfit/engine/pointwise.py loads this
// as a library, so that the draws are read where they lie.
#include <algorithm>
#include <vector>

#include "censoring.hpp"
#include "pareto.hpp"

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

// Past this many trials a likelihood is apt to underflow.
constexpr double MOST_MULTIPLIED = 400;

// The likelihood of one row after another. What neighbouring rows share is worked out once.
class Densities {
 public:
  explicit Densities(const Problem& problem)
      : problem_(problem),
        family_{Kernel(problem.kernel), Link(problem.link), Zeros(problem.zeros)},
        extras_vary_(problem.channel[DISPERSION].varies || problem.channel[MIXING].varies),
        total_((problem.draws + LANES - 1) / LANES),
        count_terms_(total_.size()),
        trial_factors_(total_.size()),
        extras_(total_.size()) {}

  Batches& logs(std::int64_t row) {
    const std::int64_t first = problem_.first_cell[row];
    for (std::int64_t cell = first; cell < problem_.first_cell[row + 1]; ++cell) {
      const Censoring kind = Censoring(problem_.censoring[cell]);
      const bool has_term = has_count_term(family_) && kind == Censoring::none && !problem_.is_zero[cell];
      share(cell, has_term);
      if (cell == first && kind == Censoring::none && !problem_.is_zero[cell] && fill_common(cell)) continue;
      add_any(cell, kind, has_term, cell == first);
    }
    return total_;
  }

  // The likelihoods themselves, where they are sums and products that need no logarithm. They may leave the range.
  __attribute__((flatten)) Batches* unlogged(std::int64_t row) {
    const std::int64_t cell = problem_.first_cell[row];
    const double y = problem_.y[cell], n = problem_.n[cell];
    if (problem_.first_cell[row + 1] > cell + 1) return nullptr;
    if (Censoring(problem_.censoring[cell]) != Censoring::none) return nullptr;
    const bool is_unbounded = family_.kernel == Kernel::poisson || family_.kernel == Kernel::negbinomial;
    if (is_unbounded && family_.zeros == Zeros::inflated && problem_.is_zero[cell]) return fill_zero(cell);
    if (family_.link != Link::logit || family_.zeros != Zeros::plain || n > MOST_MULTIPLIED) return nullptr;
    const int events = y, others = n - y;
    if (family_.kernel == Kernel::binomial) {
      const int highest = 1 << std::ilogb(events | others | 1);
      return fill(cell, [=](const Batch& eta, size_t) {
        const Batch odds = exp(eta), q = 1.0 / (1.0 + odds), p = odds * q;
        Batch power = 1.0;
        for (int bit = highest; bit; bit /= 2) {
          power *= power;
          if (events & bit) power *= p;
          if (others & bit) power *= q;
        }
        return power;
      });
    }
    if (family_.kernel != Kernel::beta_binomial) return nullptr;
    share(cell, false);
    // Each factor is divided by about their geometric mean, so that the products stay in range.
    const auto step_at = [&](size_t batch) { return 1.0 / (extras_[batch].dispersion + n / M_E); };
    if (n != multiplied_)
      for (size_t batch = 0; batch < total_.size(); ++batch)
        trial_factors_[batch] = 1.0 / rising(extras_[batch].dispersion * step_at(batch), step_at(batch), n);
    multiplied_ = n;
    return fill(cell, [&](const Batch& eta, size_t batch) {
      const Batch odds = exp(eta), step = step_at(batch), q = extras_[batch].dispersion * step / (1.0 + odds);
      return rising(odds * q, step, events) * rising(q, step, others) * trial_factors_[batch];
    });
  }

 private:
  const Problem& problem_;
  const Family family_;
  const bool extras_vary_;
  Batches total_, count_terms_, trial_factors_;
  std::vector<Extras> extras_;
  std::int64_t prepared_ = -1;  // the cell that `extras_` are of
  double counted_ = -1, multiplied_ = -1;  // the counts that `count_terms_` and `trial_factors_` are of

  // first (first + step) (first + 2 step) …, its factors paired from both ends.
  static RISKFIT_INLINE Batch rising(const Batch& first, const Batch& step, int count) {
    const Batch middle = first + 0.5 * (count - 1) * step, ends = first * (first + (count - 1.0) * step);
    const Batch square = step * step;
    Batch product = count % 2 ? middle : 1.0;
    for (int k = 0; k < count / 2; ++k) product *= ends + k * (count - 1.0 - k) * square;
    return product;
  }

  Cells outcome(std::int64_t cell) const { return {problem_.y[cell], problem_.n[cell], 1.0}; }

  bool is_prepared(Channel channel, std::int64_t cell) const {
    const Linear& linear = problem_.channel[channel];
    const std::int64_t from = linear.start[cell], to = linear.start[cell + 1], old = linear.start[prepared_];
    return linear.offset[cell] == linear.offset[prepared_] && to - from == linear.start[prepared_ + 1] - old &&
           std::equal(linear.column + from, linear.column + to, linear.column + old) &&
           std::equal(linear.value + from, linear.value + to, linear.value + old);
  }

  // Inlining everything, here and below, lets the compiler drop the kernels' slopes.
  __attribute__((flatten, noinline)) void share(std::int64_t cell, bool has_term) {
    const bool keeps_dispersion = prepared_ >= 0 && (!extras_vary_ || is_prepared(DISPERSION, cell));
    if (!keeps_dispersion) counted_ = multiplied_ = -1;
    if (!keeps_dispersion || (extras_vary_ && !is_prepared(MIXING, cell)))
      for (size_t batch = 0; batch < extras_.size(); ++batch)
        prepare(family_, value(problem_, DISPERSION, cell, batch * LANES), value(problem_, MIXING, cell, batch * LANES),
                extras_[batch]);
    prepared_ = cell;
    const Batch count = count_of(family_, outcome(cell));
    if (!has_term || count[0] == counted_) return;
    for (size_t batch = 0; batch < extras_.size(); ++batch)
      count_terms_[batch] = count_term(family_, count, extras_[batch]).value;
    counted_ = count[0];
  }

  __attribute__((flatten, noinline)) void add_any(std::int64_t cell, Censoring kind, bool has_term, bool is_first) {
    const Cells here = outcome(cell);
    for (size_t batch = 0; batch < total_.size(); ++batch) {
      const Batch eta = value(problem_, MU, cell, batch * LANES);
      Batch density = kind == Censoring::none
                          ? evaluate(family_, here, problem_.is_zero[cell], eta, extras_[batch]).log_density
                          : censored(family_, kind, here, eta, extras_[batch]).log_density;
      if (has_term) density += count_terms_[batch];
      total_[batch] = is_first ? density : total_[batch] + density;
    }
  }

  template <typename Density>
  __attribute__((flatten, noinline)) Batches* fill(std::int64_t cell, Density density) {
    for (size_t batch = 0; batch < total_.size(); ++batch)
      total_[batch] = density(value(problem_, MU, cell, batch * LANES), batch);
    return &total_;
  }

  // Each exp and log has a loop of its own, since the processor overlaps short chains better than one long one.
  Batches* fill_zero(std::int64_t cell) {
    share(cell, false);
    const bool has_shape = family_.kernel == Kernel::negbinomial;
    fill(cell, [=](const Batch& eta, size_t at) { return exp(has_shape ? eta - extras_[at].log_dispersion : eta); });
    if (has_shape)
      for (size_t at = 0; at < total_.size(); ++at) total_[at] = extras_[at].dispersion * log1p(total_[at]);
    for (size_t at = 0; at < total_.size(); ++at)
      total_[at] = extras_[at].zero.p + extras_[at].zero.q * exp(-total_[at]);
    return &total_;
  }

  template <Kernel kernel, Link link, Zeros zeros = Zeros::plain>
  bool fill_if(std::int64_t cell) {
    if (family_.kernel != kernel || family_.link != link || family_.zeros != zeros) return false;
    return fill(cell, [this, y = problem_.y[cell], n = problem_.n[cell]](const Batch& eta, size_t batch) {
      constexpr Family family{kernel, link, zeros};
      const Batch density = evaluate(family, {y, n, 1.0}, false, eta, extras_[batch]).log_density;
      return has_count_term(family) ? density + count_terms_[batch] : density;
    });
  }

  // A loop that is compiled for one family keeps its batches in registers.
  bool fill_common(std::int64_t cell) {
    return fill_if<Kernel::binomial, Link::logit>(cell) || fill_if<Kernel::gaussian, Link::identity>(cell) ||
           fill_if<Kernel::poisson, Link::log>(cell) || fill_if<Kernel::poisson, Link::log, Zeros::inflated>(cell) ||
           fill_if<Kernel::negbinomial, Link::log>(cell) || fill_if<Kernel::negbinomial, Link::log, Zeros::inflated>(cell);
  }
};

double largest_of(const Batches& row) {
  Batch most = row[0];
  for (const Batch& batch : row) most = max(most, batch);
  return *std::max_element(&most[0], &most[0] + LANES);
}

// The log of the mean, and the sum of the squared shares. Says whether every value was well within range.
bool average(const double* values, std::int64_t draws, double* figures) {
  double total = 0, squares = 0, least = INFINITY;
#pragma omp simd reduction(+ : total, squares) reduction(min : least) simdlen(LANES)
  for (std::int64_t draw = 0; draw < draws; ++draw) {
    const double value = values[draw];
    total += value, squares += value * value, least = value < least ? value : least;
  }
  figures[0] = std::log(total / draws), figures[1] = std::isnan(total) ? 1 : squares / (total * total);
  return least > 1e-140 && total < 1e140;
}

}  // namespace
}  // namespace riskfit

// Gives each row's largest value, and every value's distance below that. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool log_likelihoods(const riskfit::Problem* problem,
                                                                       std::int64_t first, std::int64_t end,
                                                                       float* below, double* largest) try {
  using namespace riskfit;
  Densities rows(*problem);
  for (std::int64_t row = first; row < end; ++row, below += problem->draws) {
    Batches& total = rows.logs(row);
    const double top = *largest++ = largest_of(total), *values = lanes(total);
    for (std::int64_t draw = 0; draw < problem->draws; ++draw) below[draw] = values[draw] - top;
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Gives rows × (the log of the mean likelihood, one over the number of draws that it rests on). Returns false as above.
extern "C" __attribute__((visibility("default"))) bool mean_likelihoods(const riskfit::Problem* problem,
                                                                        std::int64_t first, std::int64_t end,
                                                                        double* figures) try {
  using namespace riskfit;
  Densities rows(*problem);
  for (std::int64_t row = first; row < end; ++row, figures += 2) {
    Batches* likelihoods = rows.unlogged(row);
    if (likelihoods && average(lanes(*likelihoods), problem->draws, figures)) continue;
    Batches& logs = rows.logs(row);
    const double top = largest_of(logs);
    for (Batch& batch : logs) batch = exp(batch - top);
    average(lanes(logs), problem->draws, figures);
    figures[0] += top;
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Gives rows × (elpd, p_loo, k), each row being scored while it is in the cache. Returns false as above.
extern "C" __attribute__((visibility("default"))) bool leave_rows_out(const riskfit::Problem* problem,
                                                                      std::int64_t first, std::int64_t end,
                                                                      std::int64_t tail, double* figures) try {
  riskfit::Densities rows(*problem);
  riskfit::LeaveOneOut scorer(problem->draws, tail);
  for (std::int64_t row = first; row < end; ++row, figures += 3) {
    riskfit::Batches* likelihoods = rows.unlogged(row);
    if (!(likelihoods && scorer.score<false>(*likelihoods, figures))) scorer.score<true>(rows.logs(row), figures);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

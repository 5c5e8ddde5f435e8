// Draws of counts, for riskfit/model/families/counts.py, and their scores and sums, for riskfit/engine/pointwise.py.
// Unless it says otherwise, an array has a value for each cell. A function returns false if it ran out of memory.
#include <cstring>

#include "families.hpp"

namespace riskfit {
namespace {

// Beyond these, numpy's own draws are as quick as a walk.
constexpr double MOST_MEAN = 60, MOST_ODDS = 60, MOST_TRIALS = 400;
// The probabilities may sum to a little under one, and every walk must end.
constexpr double REACH = 1 - 1e-10;
constexpr int MOST_STEPS = 4000, STEPS_AT_ONCE = 4;

// The batch of cells that starts at `first`. Lanes past the last cell are zero.
struct Span {
  std::int64_t first, cells;

  RISKFIT_INLINE Batch read(const double* values) const {
    Batch batch = 0.0;
    if (first + LANES > cells) std::copy(values + first, values + cells, &batch[0]);
    else EACH_VECTOR std::memcpy(&batch.part[v], values + first + v * WIDTH, sizeof(Vector));
    return batch;
  }

  RISKFIT_INLINE void write(Batch batch, double* values) const {
    if (first + LANES > cells) std::copy_n(&batch[0], cells - first, values + first);
    else EACH_VECTOR std::memcpy(values + first + v * WIDTH, &batch.part[v], sizeof(Vector));
  }
};

// Inverts the CDF by walking up from zero, whose probability is `mass`. `ratio` gives P(k + 1) / P(k).
// A cell is left as NaN unless its `load` is under one, which must not depend on its uniform.
template <typename Ratio>
RISKFIT_INLINE Batch walk(const Batch& uniform, const Batch& load, Batch mass, const Batch& most, Ratio ratio) {
  Batch left = if_less(load, 1.0, REACH * uniform - mass, -1.0), count = 0.0;
  mass = if_less(load, 1.0, mass, 0.0);
  for (double k = 0; k < MOST_STEPS && sum(fold(if_less(0.0, left, 1.0, 0.0)));)
    for (int step = 0; step < STEPS_AT_ONCE; ++step, ++k) {
      count = if_less(0.0, left, count + 1.0, count);
      mass = if_less(0.0, left, mass * ratio(k), 0.0);
      left -= mass;
    }
  return if_less(load, 1.0, min(count, most), NAN);
}

RISKFIT_INLINE Terms count_slopes(const Family& family, const Cells& cells, bool is_pile, const Batch& eta,
                                  const Extras& extras) {
  Terms terms = count_with_zeros(family, cells, is_pile, eta, extras);
  if (has_count_term(family) && !is_pile)
    terms.slope[DISPERSION] += count_term(family, count_of(family, cells), extras).slope;
  return terms;
}

// Rows in runs, such as a site's periods. `shift` and `total` are shifts × runs × draws.
struct Runs {
  std::int64_t kernel, link, shifts, runs, draws;
  const std::int64_t* first_row;  // of each run, and then the end
  const double *y, *n, *eta, *dispersion, *shift;  // `eta` is rows × draws, and `dispersion` is by draw
  double* total;
};

template <Kernel kernel>
__attribute__((flatten, noinline)) void sum_shifted(const Runs& all) {
  const Family family{kernel, Link(all.link), Zeros::plain};
  Extras extras{};
  for (Span span{0, all.draws}; span.first < all.draws; span.first += LANES) {
    prepare(family, span.read(all.dispersion), 0.0, extras);
    for (std::int64_t run = 0; run < all.runs; ++run)
      for (std::int64_t at = run; at < all.shifts * all.runs; at += all.runs) {
        const Batch shift = span.read(all.shift + at * all.draws);
        Batch total = 0.0;
        for (std::int64_t row = all.first_row[run]; row < all.first_row[run + 1]; ++row) {
          const Batch eta = span.read(all.eta + row * all.draws) + shift;
          total += count(family, all.y[row], false, all.n[row], eta, extras).log_density;
        }
        span.write(total, all.total + at * all.draws);
      }
  }
}

// Rows in any order. `shift` and `total` are levels × shifts, and `channels` is channels × rows.
struct Members {
  std::int64_t kernel, link, zeros, rows, shifts;
  const double *y, *n, *pile, *channels, *weight;
  const std::int64_t* level;
  const double* shift;
  double* total;
};

// Stand in for the log of no exposure, so that no events times it is zero, and for the log of no chance.
constexpr double LOG_ZERO = -1e300, DEEPEST = -1e200;

// Unlike `sum_shifted`, it has rows in the lanes, since there are no draws and may be few shifts.
template <Kernel kernel>
__attribute__((flatten, noinline)) void sum_levels(const Members& all) {
  const Family family{kernel, Link(all.link), Zeros(all.zeros)};
  Extras extras{};
  Batches values(all.shifts, 0.0);
  for (Span span{0, all.rows}; span.first < all.rows; span.first += LANES) {
    const int lanes = std::min<std::int64_t>(LANES, all.rows - span.first);
    for (int lane = 0; lane < lanes; ++lane) {
      const double* shift = all.shift + all.level[span.first + lane] * all.shifts;
      for (Batch& value : values) value[lane] = *shift++;
    }
    const Cells here{span.read(all.y), span.read(all.n), span.read(all.weight)};
    const Batch eta = max(span.read(all.channels + MU * all.rows), LOG_ZERO), gap = here.y - span.read(all.pile);
    prepare(family, span.read(all.channels + DISPERSION * all.rows), span.read(all.channels + MIXING * all.rows), extras);
    for (Batch& value : values) {
      Batch density = count_with_zeros(family, here, false, eta + value, extras).log_density;
      if (family.zeros != Zeros::plain)
        density = if_less(gap * gap, 0.5, count_with_zeros(family, here, true, eta + value, extras).log_density, density);
      value = here.weight * if_less(DEEPEST, density, density, DEEPEST);
    }
    for (int lane = 0; lane < lanes; ++lane) {
      double* total = all.total + all.level[span.first + lane] * all.shifts;
      for (const Batch& value : values) *total++ += value[lane];
    }
  }
}

// Gives `work` the kernel as a constant, so that its loops hold no choice of family.
template <typename Work>
void with_kernel(Kernel kernel, Work work) {
  switch (kernel) {
    case Kernel::binomial: return work(std::integral_constant<Kernel, Kernel::binomial>());
    case Kernel::beta_binomial: return work(std::integral_constant<Kernel, Kernel::beta_binomial>());
    case Kernel::poisson: return work(std::integral_constant<Kernel, Kernel::poisson>());
    default: return work(std::integral_constant<Kernel, Kernel::negbinomial>());
  }
}

}  // namespace
}  // namespace riskfit

using namespace riskfit;

// Turns uniforms into negative binomial counts, which are Poisson where the inverse of the shape is zero.
extern "C" __attribute__((visibility("default"), flatten)) bool draw_counts(std::int64_t cells, const double* means,
                                                                            const double* inverse_shapes, double* draws) {
  for (Span span{0, cells}; span.first < cells; span.first += LANES) {
    const Batch mean = span.read(means), odds = mean * span.read(inverse_shapes), inverse = 1.0 / (1.0 + odds);
    const Batch first = mean * inverse, rise = odds * inverse, load = max(odds / MOST_ODDS, mean / MOST_MEAN);
    const Batch log_none = -mean * if_less(odds, 1e-16, 1.0, log1p(odds) / odds);
    const auto ratio = [&](double k) { return (first + k * rise) * (1 / (k + 1)); };
    span.write(walk(span.read(draws), load, exp(log_none), INFINITY, ratio), draws);
  }
  return true;
}

// Likewise for binomial counts, which are walked from the nearer end.
extern "C" __attribute__((visibility("default"), flatten)) bool draw_binomials(std::int64_t cells, const double* trials,
                                                                               const double* risks, double* draws) {
  for (Span span{0, cells}; span.first < cells; span.first += LANES) {
    const Batch n = span.read(trials), risk = span.read(risks), rarer = min(risk, 1.0 - risk), odds = rarer / (1.0 - rarer);
    const auto ratio = [&](double k) { return (n - k) * odds * (1 / (k + 1)); };
    const Batch count = walk(span.read(draws), n * rarer / MOST_MEAN, exp(-n * log1p(odds)), n, ratio);
    span.write(if_less(0.5, risk, n - count, count), draws);
  }
  return true;
}

// Likewise for beta-binomial counts.
extern "C" __attribute__((visibility("default"), flatten)) bool draw_beta_binomials(std::int64_t cells,
                                                                                    const double* trials,
                                                                                    const double* alphas,
                                                                                    const double* betas, double* draws) {
  for (Span span{0, cells}; span.first < cells; span.first += LANES) {
    const Batch n = span.read(trials), alpha = span.read(alphas), beta = span.read(betas);
    const Batch a = min(alpha, beta), b = max(beta, alpha), log_b = log(b), log_odds = log1p(a / b);
    const Batch log_none =
        log_rising_ratio(b, log_b, n).value - log_rising_ratio(a + b, log_b + log_odds, n).value - n * log_odds;
    const Batch load = max(n / MOST_TRIALS + 0.0 * log_none, max(1e-100 / a, b / 1e100));
    const auto ratio = [&](double k) { return (n - k) * (a + k) / ((k + 1) * (b + max(n - (k + 1), 0.0))); };
    const Batch count = walk(span.read(draws), load, exp(log_none), n, ratio);
    span.write(if_less(beta, alpha, n - count, count), draws);
  }
  return true;
}

// Gives the slope of each log density along each channel. `channels` and `slopes` are channels × cells.
// `pile` is the outcome that inflation or a hurdle gives a source of its own.
extern "C" __attribute__((visibility("default"), flatten)) bool count_scores(std::int64_t kernel, std::int64_t link,
                                                                             std::int64_t zeros, std::int64_t cells,
                                                                             const double* y, const double* n,
                                                                             const double* pile, const double* channels,
                                                                             double* slopes) {
  const Family family{Kernel(kernel), Link(link), Zeros(zeros)};
  Extras extras{};
  for (Span span{0, cells}; span.first < cells; span.first += LANES) {
    const Cells here{span.read(y), span.read(n), 1.0};
    const Batch eta = span.read(channels + MU * cells);
    prepare(family, span.read(channels + DISPERSION * cells), span.read(channels + MIXING * cells), extras);
    Terms terms = count_slopes(family, here, false, eta, extras);
    if (family.zeros != Zeros::plain) {
      const Terms piled = count_slopes(family, here, true, eta, extras);
      const Batch gap = here.y - span.read(pile);
      for (int at = 0; at < CHANNELS; ++at) terms.slope[at] = if_less(gap * gap, 0.5, piled.slope[at], terms.slope[at]);
    }
    for (int at = 0; at < CHANNELS; ++at) span.write(terms.slope[at], slopes + at * cells);
  }
  return true;
}

// Sums each run's log densities with each shift added to its linear predictors, less the terms that no shift moves.
extern "C" __attribute__((visibility("default"))) bool shifted_sums(const Runs* all) {
  with_kernel(Kernel(all->kernel), [&](auto kernel) { sum_shifted<kernel()>(*all); });
  return true;
}

// Likewise for each level's weighted rows, under one value of the parameters. It adds to the totals.
extern "C" __attribute__((visibility("default"))) bool level_sums(const Members* all) try {
  with_kernel(Kernel(all->kernel), [&](auto kernel) { sum_levels<kernel()>(*all); });
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

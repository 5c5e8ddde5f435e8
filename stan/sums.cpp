// Weighted sums of the rows' inverse links under each draw, for effects and league tables.
// riskfit/analyses/regression/link_sums.py calls it. No array of rows × draws is formed, so the work stays in the cache.
//
// A row's linear predictor is that of its pattern and level (see runs.hpp), plus a shift that all rows share. Its
// exponential is then a product, so that the log and logit links need no exponential for each row.
#include <algorithm>
#include <array>
#include <atomic>
#include <thread>

#include "runs.hpp"
#include "special.hpp"
#include "table.hpp"

namespace riskfit {
namespace {

struct Sums {
  std::int64_t link, rows, sets, block, shifts, is_mixed, draws, others, effects;
  Rows design;
  const double* offset;
  const std::int64_t* place;     // of each column, among the other parameters and then the levels' effects
  const double *other, *effect;  // parameters × draws
  Rows factors;                  // rows × sets
  const double *shift, *weight;  // shifts × draws
  double* total;                 // shifts × sets × draws, or if mixed, their sum by `weight`
};

struct Plan {
  Part patterns, levels;
  Runs runs;
};

Plan planned(const Sums& sums, bool has_runs) {
  const std::int64_t end = sums.others + sums.effects;
  std::int64_t split = sums.others;
  Part levels(sums.rows, sums.design, sums.place, split, end);
  // As with slopes on a measurement, the levels' own exponentials can be more work than they save.
  if (levels.design.count() > std::max<std::int64_t>(sums.rows / 2, 1))
    levels = Part(sums.rows, sums.design, sums.place, split = end, end);
  Part patterns(sums.rows, sums.design, sums.place, 0, split, sums.offset);
  Runs runs = has_runs ? Runs(sums.factors, sums.sets, patterns, levels, sums.block) : Runs();
  return {std::move(patterns), std::move(levels), std::move(runs)};
}

// Within these limits, the product of a run's denominators neither overflows nor underflows.
constexpr double PATTERN_LIMIT = 40, OTHER_LIMIT = 20;

RISKFIT_INLINE Batch value(const Part& part, const Table& parameter, std::int64_t row) {
  const Rows design = part.design.rows();
  Batch eta = part.offset[row];
  for (std::int64_t at = design.start[row]; at < design.start[row + 1]; ++at)
    eta += design.value[at] * parameter[design.column[at]];
  return eta;
}

template <Link link>
RISKFIT_INLINE Batch inverse(const Batch& eta) {
  if constexpr (link == Link::identity) return eta;
  // `exp` saturates, and a figure too large to hold must not pass for a number.
  else if constexpr (link == Link::log) return if_less(709.0, eta, INFINITY, if_less(eta, -708.0, 0.0, exp(eta)));
  else if constexpr (link == Link::logit) return 1.0 / (1.0 + exp(-eta));
  else return probability(link, eta).p;
}

// One batch of draws.
struct Tables {
  Table parameter, shift, weight;  // as they are given
  Table pattern, level, factor, total;
};

template <Link link>
RISKFIT_INLINE void add_by_rows(const Sums& sums, const Plan& plan, Tables& tables) {
  const auto& [parameter, shift, weight, pattern, level, factor, total] = tables;
  const Rows factors = sums.factors;
  std::fill(total.begin(), total.end(), 0.0);
  for (std::int64_t row = 0; row < sums.rows; ++row) {
    const Batch eta = value(plan.patterns, parameter, plan.patterns.of_row[row]) +
                      value(plan.levels, parameter, plan.levels.of_row[row]);
    const auto add = [&](Batch* totals, const Batch& mu) {
      for (std::int64_t at = factors.start[row]; at < factors.start[row + 1]; ++at)
        totals[factors.column[at]] += factors.value[at] * mu;
    };
    if (sums.is_mixed) {
      Batch mu = 0.0;
      for (std::int64_t k = 0; k < sums.shifts; ++k) mu += weight[k] * inverse<link>(eta + shift[k]);
      add(&total[0], mu);
    } else {
      for (std::int64_t k = 0; k < sums.shifts; ++k) add(&total[k * sums.sets], inverse<link>(eta + shift[k]));
    }
  }
}

// A logistic is odds / (odds + exp(-pattern)), where the odds are the level's. A run's fractions are added over a
// common denominator, since a division takes as long as ten multiplications. Gives up, and returns false, if
// any value is beyond its limit.
template <Link link>
RISKFIT_INLINE bool add_by_runs(const Sums& sums, const Plan& plan, Tables& tables) {
  const auto& [parameter, shift, weight, pattern, level, factor, total] = tables;
  Batch beyond = 0.0;
  const auto exp_within = [&](const Batch& eta, double limit) {
    beyond = if_less(eta * eta, limit * limit, beyond, 1.0);
    return exp(eta);
  };
  for (std::int64_t at = 0; at < level.count; ++at)
    level[at] = exp_within(value(plan.levels, parameter, at), OTHER_LIMIT);
  // A shift such as a year's is large, and the intercept all but cancels it. So the smallest joins the patterns.
  Batch least = shift[0];
  for (const Batch& each : shift) least = if_less(each * each, least * least, each, least);
  for (std::int64_t k = 0; k < sums.shifts; ++k) factor[k] = exp_within(shift[k] - least, OTHER_LIMIT);
  std::fill(total.begin(), total.end(), 0.0);

  const Rows runs = plan.runs.factors.rows();
  for (std::int64_t run = 0, first = 0, end = 0, count = plan.runs.factors.count(); run < count; ++run) {
    if (const std::int64_t wanted = runs.column[runs.start[run]]; wanted >= end) {
      first = wanted - wanted % sums.block, end = std::min(first + sums.block, plan.patterns.design.count());
      for (std::int64_t at = first; at < end; ++at) {
        const Batch eta = value(plan.patterns, parameter, at) + least;
        pattern[at - first] = exp_within(link == Link::log ? eta : -eta, PATTERN_LIMIT);
      }
      if (sum(fold(beyond)) > 0) return false;
    }
    Batch numerator = 0.0;
    if constexpr (link == Link::log)
      for (std::int64_t at = runs.start[run]; at < runs.start[run + 1]; ++at)
        numerator += runs.value[at] * pattern[runs.column[at] - first];
    for (std::int64_t k = 0; k < sums.shifts; ++k) {
      const Batch odds = level[plan.runs.level[run]] * factor[k];
      if constexpr (link == Link::logit) {
        Batch denominator = 1.0;
        numerator = 0.0;
        for (std::int64_t at = runs.start[run]; at < runs.start[run + 1]; ++at) {
          const Batch own = odds + pattern[runs.column[at] - first];
          numerator = numerator * own + runs.value[at] * denominator;
          denominator *= own;
        }
        numerator /= denominator;
      }
      total[k * sums.sets + plan.runs.set[run]] += numerator * odds;
    }
  }
  return true;
}

template <Link link>
__attribute__((flatten)) void fill_batch(const Sums& sums, const Plan& plan, Tables& tables, std::int64_t first) {
  tables.parameter.load(sums.other, first, sums.draws, 0, sums.others);
  tables.parameter.load(sums.effect, first, sums.draws, sums.others, sums.effects);
  tables.shift.load(sums.shift, first, sums.draws);
  tables.weight.load(sums.weight, first, sums.draws);
  if (!(plan.runs.factors.count() && add_by_runs<link>(sums, plan, tables))) add_by_rows<link>(sums, plan, tables);
  tables.total.store(sums.total, first, sums.draws);
}

// Each thread takes whole batches of draws, so no two add to one total, and their number changes no digit.
template <Link link>
void fill(const Sums& sums, std::int64_t first, std::int64_t end, std::int64_t threads) {
  const Plan plan = planned(sums, (link == Link::log || link == Link::logit) && !sums.is_mixed);
  const std::int64_t mixed = sums.is_mixed ? sums.shifts : 0, totals = sums.sets * (mixed ? 1 : sums.shifts);
  std::vector<Tables> tables;
  while (std::int64_t(tables.size()) < threads)
    tables.push_back({sums.others + sums.effects, sums.shifts, mixed,
                      std::min(sums.block, plan.patterns.design.count()), plan.levels.design.count(), sums.shifts,
                      totals});
  // A few batches at a time, since each fetches the draws of the next.
  const std::int64_t turn = LANES * std::clamp<std::int64_t>((end - first) / (2 * threads * LANES), 1, 4);
  std::atomic<std::int64_t> next = first;
  const auto work = [&](Tables& own) {
    for (std::int64_t start; (start = next.fetch_add(turn)) < end;)
      for (std::int64_t at = start; at < std::min(start + turn, end); at += LANES)
        fill_batch<link>(sums, plan, own, at);
  };
  std::vector<std::thread> helpers;
  try {
    for (std::int64_t at = 1; at < threads; ++at) helpers.emplace_back(work, std::ref(tables[at]));
  } catch (const std::exception&) {  // The threads that did start do it all.
  }
  work(tables[0]);
  for (std::thread& each : helpers) each.join();
}

// Rows whose inverse links are averaged over the draws instead.
struct Means {
  std::int64_t link, draws;
  Rows design;
  const double *offset, *parameter;  // the second is parameters × draws
  double* mean;
};

template <Link link>
__attribute__((flatten)) void fill_means(const Means& means, std::int64_t first, std::int64_t end) {
  const Rows design = means.design;
  Batches etas((means.draws + LANES - 1) / LANES);
  double* eta = lanes(etas);
  for (std::int64_t row = first; row < end; ++row) {
    std::fill(etas.begin(), etas.end(), means.offset[row]);
    for (std::int64_t at = design.start[row]; at < design.start[row + 1]; ++at) {
      const double value = design.value[at], *draws = means.parameter + design.column[at] * means.draws;
      for (std::int64_t draw = 0; draw < means.draws; ++draw) eta[draw] += value * draws[draw];
    }
    for (Batch& batch : etas) batch = inverse<link>(batch);
    double total = 0;
#pragma omp simd reduction(+ : total) simdlen(LANES)
    for (std::int64_t draw = 0; draw < means.draws; ++draw) total += eta[draw];
    means.mean[row] = total / means.draws;
  }
}

}  // namespace
}  // namespace riskfit

// Fills the totals of some whole batches of draws. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool link_sums(const riskfit::Sums* sums, std::int64_t first,
                                                                 std::int64_t end, std::int64_t threads) try {
  using namespace riskfit;
  constexpr std::array BY_LINK{fill<Link::identity>, fill<Link::log>, fill<Link::logit>, fill<Link::probit>,
                               fill<Link::cloglog>};
  BY_LINK[sums->link](*sums, first, end, threads);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Fills the means of some rows. Returns false as above.
extern "C" __attribute__((visibility("default"))) bool link_means(const riskfit::Means* means, std::int64_t first,
                                                                  std::int64_t end) try {
  using namespace riskfit;
  constexpr std::array BY_LINK{fill_means<Link::identity>, fill_means<Link::log>, fill_means<Link::logit>,
                               fill_means<Link::probit>, fill_means<Link::cloglog>};
  BY_LINK[means->link](*means, first, end);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

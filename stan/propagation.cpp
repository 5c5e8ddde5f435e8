// Each level's integrals in riskfit/analyses/regression/groups/leave_level_out.py, which explains the method.
// A batch holds levels, at one node of the SD between them.
#include <array>

#include "special.hpp"
#include "tabulated.hpp"

namespace riskfit {
namespace {

// Gauss and Hermite's rule, for an integrand that has the normal's density in it.
constexpr int POINTS = 7;
struct Rule {
  double point[POINTS], log_weight[POINTS];
};

// The fields of `LevelPrediction`. All but the first two are nodes × levels.
struct Prediction {
  const bool* is_reference;
  const double* log_evidence;
  double *mean, *variance, *posterior_mean, *posterior_sd, *log_density, *precision, *pull;
};

struct Model {
  const Likelihoods* own;
  const Rule* rule;
  std::int64_t nodes;
  const double* spread;  // nodes × levels: the variance of what a level shares with no other
};

// Points of the SD, with the weight of each node at each, and their log prior masses.
struct Grid {
  std::int64_t count, softness;
  const double *basis, *log_mass;
};

constexpr int MOST_STEPS = 8;
constexpr double TAIL_SOFTNESS = 3;

template <typename Terms>
RISKFIT_INLINE Batch largest(const Terms& terms) {
  Batch top = terms[0];
  for (const Batch& term : terms) top = max(top, term);
  return top;
}

// Leaves each term as its exponential's share of the sum.
template <typename Terms>
RISKFIT_INLINE Batch log_sum_exp(Terms& terms) {
  const Batch top = largest(terms);
  Batch total = 0.0;
  for (Batch& term : terms) total += term = exp(max(term - top, -100.0));
  const Batch scale = 1.0 / total;
  for (Batch& term : terms) term *= scale;
  return top + log(total);
}

struct Normal {
  Batch mean, precision, log_peak;

  Normal(const Batch& mean, const Batch& variance)
      : mean(mean), precision(1.0 / variance), log_peak(-0.5 * log(variance) - HALF_LOG_TWO_PI) {}
  Batch log_density(const Batch& x) const { return log_peak - 0.5 * (x - mean) * (x - mean) * precision; }
};

// The posterior of an effect: its level's likelihood times the normal that the other levels predict.
struct Posterior {
  Normal prior;
  Batch low, high, mode, sd;  // the first two bound the mode

  // Takes a step of Newton's method, and says whether it was short.
  bool step(const Curves& curves) {
    const Batch below = curves.at(mode - sd), middle = curves.at(mode), above = curves.at(mode + sd), per_sd = 1.0 / sd;
    const Batch slope = 0.5 * (above - below) * per_sd, curvature = (2.0 * middle - below - above) * per_sd * per_sd;
    sd = inverse_sqrt(prior.precision + max(curvature, 0.0));
    const Batch moved = min(max(mode + (slope - (mode - prior.mean) * prior.precision) * sd * sd, low), high);
    const Batch is_long = if_less(max(moved - mode, mode - moved), 0.7 * sd, 0.0, 1.0);
    mode = moved;
    return !sum(fold(is_long));
  }

  // The log normaliser, mean and SD, by quadrature about the mode.
  std::array<Batch, 3> moments(const Curves& curves, const Rule& rule) const {
    std::array<Batch, POINTS> terms;
    for (int at = 0; at < POINTS; ++at) {
      const Batch point = mode + sd * rule.point[at];
      terms[at] = curves.at(point) + prior.log_density(point) + rule.log_weight[at];
    }
    const Batch log_total = log_sum_exp(terms);
    Batch first = 0.0, second = 0.0;
    for (int at = 0; at < POINTS; ++at)
      first += terms[at] * rule.point[at], second += terms[at] * (rule.point[at] * rule.point[at]);
    return {log_total + log(sd), mode + sd * first, sd / inverse_sqrt(max(second - first * first, 0.1))};
  }
};

// The update of a batch of sites at one node, which `row` is the start of.
struct Update {
  Posterior posterior;
  Batch shared, log_site;  // the variance of what a level shares, without its site, and that site's log normaliser
};

Update take_site_out(const Model& model, const Prediction& found, const Prediction* previous, const Places& levels,
                     std::int64_t row) {
  const auto read = [&](const double* values) { return levels.read(values + row); };
  const Batch with_mean = read(found.mean), with_variance = read(found.variance);
  const Batch kept = max(1.0 - read(found.precision) * with_variance, 1e-12);
  const Batch rest = with_mean - with_variance * read(found.pull), mean = rest / kept, shared = with_variance / kept;
  const Batch log_site = 0.5 * ((with_mean * with_mean - rest * mean) / with_variance + log(kept));
  const Batch variance = shared + read(model.spread), peak = levels.read(model.own->peak);
  const Batch width = levels.read(model.own->width), square = width * width;
  levels.write(mean, found.mean + row), levels.write(variance, found.variance + row);

  const Normal prior(mean, variance);
  Batch start;
  if (previous) {
    const Batch sd = read(previous->posterior_sd);
    start = read(previous->posterior_mean) + (mean - read(previous->mean)) * sd * sd * prior.precision;
  } else {
    start = mean + (levels.read(model.own->centre) - mean) * variance / (variance + square);
  }
  const Batch low = min(mean, peak - width), high = max(mean, peak + width);
  return {{prior, low, high, min(max(start, low), high), inverse_sqrt(prior.precision + 1.0 / square)}, shared, log_site};
}

// Returns what these levels add to the log evidence.
double put_site_in(const Model& model, const Prediction& found, const Update& update, const Curves& curves,
                   const Places& levels, std::int64_t row) {
  const auto write = [&](const Batch& batch, double* values) { levels.write(batch, values + row); };
  const Normal& prior = update.posterior.prior;
  const auto [log_density, centre, sd] = update.posterior.moments(curves, *model.rule);
  const Batch slope = (centre - prior.mean) * prior.precision;
  const Batch curvature = max(1.0 - sd * sd * prior.precision, 0.0) * prior.precision;
  const Batch scale = 1.0 / max(1.0 - curvature * update.shared, 1e-12);
  write(centre, found.posterior_mean), write(sd, found.posterior_sd), write(log_density, found.log_density);
  write(curvature * scale, found.precision), write((slope + curvature * prior.mean) * scale, found.pull);
  double total = 0;
  for (int lane = 0; lane < levels.count; ++lane)
    if (found.is_reference[levels.place[lane]]) total += log_density[lane] - update.log_site[lane];
  return total;
}

// Interpolates over the SD. Depths are compressed, so that a cliff causes no ripples.
class Refined {
 public:
  Refined(Batches values, double softness) : top_(largest(values)), softness_(softness), depths_(std::move(values)) {
    for (Batch& each : depths_) each = depth_of(each - top_, softness);
  }

  // `weight` gives each node's.
  template <typename Weight>
  RISKFIT_INLINE Batch at(Weight weight) const {
    Batch depth = 0.0;
    for (size_t node = 0; node < depths_.size(); ++node) depth += weight(node) * depths_[node];
    return top_ + value_at(depth, softness_);
  }

 private:
  const Batch top_;
  const double softness_;
  Batches depths_;
};

// The high tail where `side` is 1, and the low one where it is -1. The quadrature follows whichever of the two densities
// is the narrower.
__attribute__((flatten)) Batch log_tail(const Model& model, const Prediction& found, const Curves& curves,
                                        const Places& levels, std::int64_t row, const Batch& side) {
  const Likelihoods& own = *model.own;
  const auto read = [&](const double* values) { return levels.read(values + row); };
  const Batch variance = read(found.variance), centre = read(found.posterior_mean), sd = read(found.posterior_sd);
  const auto if_narrow = [&](const Batch& yes, const Batch& no) { return if_less(2.0 * sd * sd, variance, yes, no); };
  const Normal prior(read(found.mean), variance);
  const Batch curve = if_narrow(LIKELIHOOD, if_less(0.0, side, HIGH_TAIL, LOW_TAIL));
  const Batch log_area = levels.read(own.log_area), scale = side * inverse_sqrt(variance);
  const bool has_narrow = sum(fold(if_narrow(1.0, 0.0)));
  std::array<Batch, POINTS> terms;
  for (int at = 0; at < POINTS; ++at) {
    const Batch point = centre + sd * model.rule->point[at];
    Batch other = prior.log_density(point);
    if (has_narrow) other = if_narrow(probit((prior.mean - point) * scale).log_p - log_area, other);
    terms[at] = curves.at(point, curve) + other + model.rule->log_weight[at];
  }
  const Batch tail = log_sum_exp(terms) + log(sd), log_density = read(found.log_density);
  const Batch ties = if_less(0.0, side, levels.read(own.ties_high), levels.read(own.ties_low));
  const Batch corrected = tail + log(1.0 + max(ties * exp(min(log_density - tail, 50.0)), -0.6));
  return if_less(0.0, levels.read(own.is_at_edge), log_density - M_LN2, corrected);
}

}  // namespace
}  // namespace riskfit

// Each of these returns false if it ran out of memory.
using namespace riskfit;

// Updates the sites of the levels from `first` up to `end`, and adds their log evidence to each node's. At first `found`
// holds the old sites, and the mean and variance that all those give to what each level shares. `previous` may be null.
extern "C" __attribute__((visibility("default"))) bool update_sites(const Model* model, const Prediction* found,
                                                                    const Prediction* previous, std::int64_t first,
                                                                    std::int64_t end, double* log_evidence) try {
  const auto for_each = [&](auto work) {
    for (std::int64_t start = first, at = 0; start < end; start += LANES) {
      const Places levels(start, end);
      const Curves curves(*model->own, levels);
      for (std::int64_t node = 0; node < model->nodes; ++node) work(at++, levels, curves, node);
    }
  };
  const std::int64_t width = model->own->levels;
  std::vector<Update> updates;
  updates.reserve((end - first + LANES - 1) / LANES * model->nodes);
  for_each([&](auto, auto& levels, auto&, auto node) {
    updates.push_back(take_site_out(*model, *found, previous, levels, node * width));
  });
  bool is_settled = false;
  for (int step = 0; step < MOST_STEPS && !std::exchange(is_settled, true); ++step)
    for_each([&](auto at, auto&, auto& curves, auto) { is_settled &= updates[at].posterior.step(curves); });
  for_each([&](auto at, auto& levels, auto& curves, auto node) {
    log_evidence[node] += put_site_in(*model, *found, updates[at], curves, levels, node * width);
  });
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Gives the log of the SD's posterior mass at each point of the grid, less a constant.
extern "C" __attribute__((visibility("default"))) bool sd_posterior(const Model* model, const Prediction* found,
                                                                    const Grid* grid, double* log_mass) try {
  const Refined evidence(Batches(found->log_evidence, found->log_evidence + model->nodes), grid->softness);
  for (std::int64_t first = 0; first < grid->count; first += LANES) {
    const Places points(first, grid->count);
    const auto weight = [&](size_t node) { return points.read(grid->basis + node, model->nodes); };
    points.write(evidence.at(weight) + points.read(grid->log_mass), log_mass);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Gives the log of each chosen level's two-sided probability, and 1 where the level is high or -1 where it is low.
extern "C" __attribute__((visibility("default"))) bool level_tails(const Model* model, const Prediction* found,
                                                                   const Grid* grid, std::int64_t count,
                                                                   const std::int64_t* chosen, double* log_p,
                                                                   double* sides) try {
  const std::int64_t nodes = model->nodes, width = model->own->levels;
  Batches by_node(nodes), masses(grid->count), tails(grid->count);
  for (std::int64_t first = 0; first < count; first += LANES) {
    const Places levels(first, count, chosen), results(first, count);
    const auto read = [&](const double* values, std::int64_t node) { return levels.read(values + node * width); };
    const Batch is_reference = levels.read(found->is_reference);
    for (std::int64_t node = 0; node < nodes; ++node)
      by_node[node] = found->log_evidence[node] - read(found->log_density, node) * is_reference;
    const Refined evidence_without(by_node, grid->softness);

    log_sum_exp(by_node);
    Batch pull = 0.0;
    for (std::int64_t node = 0; node < nodes; ++node)
      pull += by_node[node] * (read(found->posterior_mean, node) - read(found->mean, node)) / read(found->variance, node);
    const Batch side = if_less(0.0, pull, 1.0, -1.0);

    const Curves curves(*model->own, levels);
    for (std::int64_t node = 0; node < nodes; ++node)
      by_node[node] = log_tail(*model, *found, curves, levels, node * width, side);
    const Refined tail(by_node, TAIL_SOFTNESS);
    for (std::int64_t point = 0; point < grid->count; ++point) {
      const auto weight = [&](size_t node) { return grid->basis[point * nodes + node]; };
      masses[point] = evidence_without.at(weight) + grid->log_mass[point];
      tails[point] = masses[point] + tail.at(weight);
    }
    results.write(min(log_sum_exp(tails) - log_sum_exp(masses) + M_LN2, 0.0), log_p), results.write(side, sides);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

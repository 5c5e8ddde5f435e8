#include "likelihood.hpp"

#include <algorithm>

#include "censoring.hpp"
#include "sparse.hpp"

namespace riskfit {
namespace {

// Turns a cells × columns array into batches × columns, so that a pass reads memory in order.
std::vector<Batch> tiled(const std::vector<double>& values, size_t cells) {
  const size_t columns = cells ? values.size() / cells : 0;
  std::vector<Batch> batches(values.size() / LANES);
  for (size_t column = 0; column < columns; ++column)
    for (size_t cell = 0; cell < cells; ++cell)
      batches[cell / LANES * columns + column][cell % LANES] = values[column * cells + cell];
  return batches;
}

// A column whose coefficient differs by cell, as a factor's or a group term's does.
struct Lookup {
  std::vector<int> position;
  std::vector<Batch> values;  // empty where they are all one
  std::vector<char> repeats;  // by batch: its cells have the same coefficients as those of the batch before
};

// A lookup's coefficients and their slopes, through a run of batches that repeat.
struct Held {
  Batch coefficients, slopes;
};

// A partition's running sums. Those of dense columns stay as vectors until the end.
struct Sums {
  Vector log_density;
  std::vector<Vector> dense[CHANNELS];  // the intercept last
  std::vector<Held> held[CHANNELS];
  std::vector<double> gradient;
};

struct Predictor {
  bool exists = false, varies = false;
  int intercept;
  std::vector<int> dense_position;
  std::vector<Batch> dense, offset;
  std::vector<Lookup> lookups;

  Predictor(const Bundle& data, int channel, size_t cells) {
    const std::string prefix = "channel" + std::to_string(channel) + ".";
    if (!(exists = data.has(prefix + "intercept"))) return;
    intercept = data.integer(prefix + "intercept");
    dense_position = data.ints.at(prefix + "dense_position");
    dense = tiled(data.reals.at(prefix + "dense"), cells);
    offset = tiled(data.reals.at(prefix + "offset"), cells);
    for (std::string name; data.has(name = prefix + "position" + std::to_string(lookups.size()));) {
      Lookup lookup{data.ints.at(name), tiled(data.reals.at(name + ".values"), cells), {}};
      for (auto first = lookup.position.begin(); first != lookup.position.end(); first += LANES)
        lookup.repeats.push_back(first != lookup.position.begin() && std::equal(first - LANES, first, first));
      lookups.push_back(std::move(lookup));
    }
    varies = !(dense.empty() && offset.empty() && lookups.empty());
  }

  RISKFIT_INLINE Batch value(const double* coefficients, size_t batch, bool is_first, Held* held) const {
    if (!exists) return 0.0;
    Batch eta = coefficients[intercept];
    if (!offset.empty()) eta += offset[batch];
    const Batch* column = dense.data() + batch * dense_position.size();
    for (int position : dense_position) eta += coefficients[position] * *column++;
    for (const Lookup& lookup : lookups) {
      const int* position = &lookup.position[batch * LANES];
      if (is_first || !lookup.repeats[batch]) {
        held->slopes = 0.0;
        EACH_VECTOR {
          Vector gathered;
#pragma GCC unroll 8
          for (int lane = 0; lane < WIDTH; ++lane) gathered[lane] = coefficients[position[v * WIDTH + lane]];
          held->coefficients.part[v] = gathered;
        }
      }
      eta += lookup.values.empty() ? held->coefficients : held->coefficients * lookup.values[batch];
      ++held;
    }
    return eta;
  }

  RISKFIT_INLINE void add_gradient(const Batch& slope, size_t batch, bool is_last, Vector* sums, Held* held,
                                   double* gradient) const {
    const Batch* column = dense.data() + batch * dense_position.size();
    for (size_t count = dense_position.size(); count; --count) *sums++ += fold(slope * *column++);
    *sums += fold(slope);
    for (const Lookup& lookup : lookups) {
      const int* position = &lookup.position[batch * LANES];
      held->slopes += lookup.values.empty() ? slope : slope * lookup.values[batch];
      if (is_last || !lookup.repeats[batch + 1])
        for (int lane = 0; lane < LANES; ++lane) gradient[position[lane]] += held->slopes[lane];
      ++held;
    }
  }
};

class OverCells : public Likelihood {
 public:
  explicit OverCells(const Bundle& data)
      : family_{Kernel(data.integer("family.kernel")), Link(data.integer("family.link")),
                Zeros(data.integer("family.zeros"))},
        size_(data.integer("cells.coefficients")),
        zero_batches_(data.integer("cells.zeros") / LANES),
        coefficients_(size_ + 1) {
    const size_t count = data.shapes.at("cells.values")[0];
    const std::vector<Batch> values = tiled(data.reals.at("cells.values"), count);
    for (size_t at = 0; at < values.size(); at += 3) cells_.push_back({values[at], values[at + 1], values[at + 2]});
    const std::vector<int>& kinds = data.ints.at("cells.censoring");
    for (size_t cell = 0; cell < count; cell += LANES) censoring_.push_back(Censoring(kinds[cell]));
    Sums sums{{}, {}, {}, coefficients_};
    for (int channel = 0; channel < CHANNELS; ++channel) {
      predictors_.emplace_back(data, channel, count);
      sums.dense[channel].resize(predictors_.back().dense_position.size() + 1);
      sums.held[channel].resize(predictors_.back().lookups.size());
    }
    // The data alone fix the partitions, so that sums round alike on any number of threads.
    partitions_.assign(std::clamp<size_t>(count / std::max<size_t>(4096, 4 * size_), 1, 16), sums);
    threads_ = std::min<int>(data.integer("run.threads"), partitions_.size());
    if (has_count_term(family_) && !predictors_[DISPERSION].varies) tally_counts();
  }

  double evaluate(const double* coefficients, double* gradient) override {
    std::copy_n(coefficients, size_, coefficients_.begin());
    if (threads_ > 1) {
#pragma omp parallel for num_threads(threads_) schedule(static)
      for (size_t partition = 0; partition < partitions_.size(); ++partition) sum_partition(partition);
    } else {
      for (size_t partition = 0; partition < partitions_.size(); ++partition) sum_partition(partition);
    }
    double log_density = 0;
    std::fill_n(gradient, size_, 0);
    for (const Sums& sums : partitions_) {
      log_density += sum(sums.log_density);
      for (size_t at = 0; at < size_; ++at) gradient[at] += sums.gradient[at];
    }
    return log_density;
  }

 private:
  struct Tally {
    Batch count = 0.0, weight = 0.0;
  };

  Family family_;
  size_t size_, zero_batches_;
  int threads_;
  std::vector<Cells> cells_;
  std::vector<Censoring> censoring_;  // by batch
  std::vector<Tally> tallies_;  // for the count term, where the dispersion is constant
  std::vector<Predictor> predictors_;
  std::vector<double> coefficients_;  // with a zero at the end, for cells that have no entry in a lookup
  std::vector<Sums> partitions_;

  void tally_counts() {
    std::map<double, double> weights;
    for (size_t batch = zero_batches_; batch < cells_.size(); ++batch)
      for (int lane = 0; lane < LANES && censoring_[batch] == Censoring::none; ++lane)
        weights[count_of(family_, cells_[batch])[lane]] += cells_[batch].weight[lane];
    int lane = 0;
    for (const auto& [count, weight] : weights) {
      if (!lane) tallies_.emplace_back();
      tallies_.back().count[lane] = count, tallies_.back().weight[lane] = weight;
      lane = (lane + 1) % LANES;
    }
  }

  void sum_partition(size_t partition) {
    Sums& sums = partitions_[partition];
    Vector log_density{};
    std::fill(sums.gradient.begin(), sums.gradient.end(), 0);
    for (auto& dense : sums.dense) std::fill(dense.begin(), dense.end(), Vector{});
    const size_t first = cells_.size() * partition / partitions_.size();
    const size_t end = cells_.size() * (partition + 1) / partitions_.size();
    const bool extras_vary = predictors_[DISPERSION].varies || predictors_[MIXING].varies;
    const bool needs_count_term = has_count_term(family_) && predictors_[DISPERSION].varies;
    Extras extras;
    for (size_t batch = first; batch < end; ++batch) {
      const auto value = [&](Channel channel) __attribute__((always_inline)) {
        return predictors_[channel].value(coefficients_.data(), batch, batch == first, sums.held[channel].data());
      };
      if (extras_vary || batch == first) prepare(family_, value(DISPERSION), value(MIXING), extras);
      const Cells& here = cells_[batch];
      const Batch eta = value(MU);
      const bool is_exact = censoring_[batch] == Censoring::none;
      Terms terms = is_exact ? riskfit::evaluate(family_, here, batch < zero_batches_, eta, extras)
                             : censored(family_, censoring_[batch], here, eta, extras);
      if (needs_count_term && is_exact && batch >= zero_batches_) {
        const Sloped term = count_term(family_, count_of(family_, here), extras);
        terms.log_density += term.value, terms.slope[DISPERSION] += term.slope;
      }
      log_density += fold(here.weight * terms.log_density);
#pragma GCC unroll 3
      for (int channel = 0; channel < CHANNELS; ++channel)
        if (predictors_[channel].exists)
          predictors_[channel].add_gradient(here.weight * terms.slope[channel], batch, batch + 1 == end,
                                            sums.dense[channel].data(), sums.held[channel].data(),
                                            sums.gradient.data());
    }
    for (size_t at = partition; at < tallies_.size(); at += partitions_.size()) {
      const Sloped term = count_term(family_, tallies_[at].count, extras);
      log_density += fold(tallies_[at].weight * term.value);
      sums.dense[DISPERSION].back() += fold(tallies_[at].weight * term.slope);
    }
    sums.log_density = log_density;
    for (int channel = 0; channel < CHANNELS; ++channel) {
      const Predictor& predictor = predictors_[channel];
      if (!predictor.exists) continue;
      const Vector* dense = sums.dense[channel].data();
      for (int position : predictor.dense_position) sums.gradient[position] += sum(*dense++);
      sums.gradient[predictor.intercept] += sum(*dense);
    }
  }
};

// A Gaussian with one sigma. Its sum of squares is a quadratic in the distance from a point near the mode.
class OverProducts : public Likelihood {
 public:
  explicit OverProducts(const Bundle& data)
      : rows_(data.real("products.rows")),
        squares_(data.real("products.squares")),
        point_(data.reals.at("products.point")),
        score_(data.reals.at("products.score")),
        diagonal_(data.reals.at("products.diagonal")),
        distance_(point_),
        half_(data, "products.half.") {}

  double evaluate(const double* coefficients, double* gradient) override {
    const size_t size = point_.size();
    for (size_t at = 0; at < size; ++at) {
      distance_[at] = coefficients[at] - point_[at];
      gradient[at] = diagonal_[at] * distance_[at] - score_[at];
    }
    half_.add_symmetric_product(distance_.data(), gradient);
    const double log_sigma = coefficients[size], precision = std::exp(-2 * log_sigma);
    double squares = squares_;
#pragma omp simd reduction(+ : squares)
    for (size_t at = 0; at < size; ++at) {
      squares += distance_[at] * (gradient[at] - score_[at]);
      gradient[at] *= -precision;
    }
    gradient[size] = precision * squares - rows_;
    return -0.5 * precision * squares - rows_ * log_sigma;
  }

 private:
  double rows_, squares_;
  std::vector<double> point_, score_, diagonal_, distance_;
  Sparse half_;  // with its transpose, the cross-products off the diagonal
};

}  // namespace

std::unique_ptr<Likelihood> Likelihood::of(const Bundle& data) {
  if (data.has("products.rows")) return std::make_unique<OverProducts>(data);
  return std::make_unique<OverCells>(data);
}

}  // namespace riskfit

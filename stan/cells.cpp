// The likelihood in one pass over the cells. In single precision it gives only the gradient.
#include <algorithm>

#include "censoring.hpp"
#include "likelihood.hpp"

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
  Batch coefficients = 0.0, slopes = 0.0;
};

// Batches that go through each pass together, so that the processor can overlap their long chains of arithmetic.
struct Block {
  static constexpr int MOST = 8;
  size_t first;
  int count;
  bool is_first, is_last;  // in its partition
};

RISKFIT_INLINE Batch gather(const Real* values, const int* position) {
  Batch result;
  EACH_VECTOR {
    Vector gathered;
#pragma GCC unroll 16
    for (int lane = 0; lane < WIDTH; ++lane) gathered[lane] = values[position[v * WIDTH + lane]];
    result.part[v] = gathered;
  }
  return result;
}

// Asks for a batch's part of an array that has so many values for each batch.
template <typename Value>
RISKFIT_INLINE void fetch(const std::vector<Value>& values, size_t batch, size_t each = 1) {
  if ((batch + 1) * each > values.size()) return;
  const char* start = reinterpret_cast<const char*>(&values[batch * each]);
  for (size_t byte = 0; byte < each * sizeof(Value); byte += 64) __builtin_prefetch(start + byte);
}

// A partition's running sums. Those of dense columns stay as vectors until the end.
struct Sums {
  Vector log_density;
  std::vector<Vector> dense[CHANNELS];  // the intercept last
  std::vector<Held> held[CHANNELS];
  std::vector<Real> gradient;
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

  RISKFIT_INLINE void fetch_batch(size_t batch) const {
    fetch(dense, batch, dense_position.size()), fetch(offset, batch);
    for (const Lookup& lookup : lookups) fetch(lookup.values, batch), fetch(lookup.position, batch, LANES);
  }

  void values(const Real* coefficients, const Block& block, Batch* eta, Held* held) const {
    for (int at = 0; at < block.count; ++at) {
      const size_t batch = block.first + at;
      Batch total = coefficients[intercept];
      if (!offset.empty()) total += offset[batch];
      const Batch* column = dense.data() + batch * dense_position.size();
      for (int position : dense_position) total += coefficients[position] * *column++;
      eta[at] = total;
    }
    for (const Lookup& lookup : lookups) {
      Batch own = held->coefficients;
      for (int at = 0; at < block.count; ++at) {
        const size_t batch = block.first + at;
        const bool is_new = (block.is_first && !at) || !lookup.repeats[batch];
        if (is_new) own = gather(coefficients, &lookup.position[batch * LANES]);
        eta[at] += lookup.values.empty() ? own : own * lookup.values[batch];
      }
      held++->coefficients = own;
    }
  }

  void add_gradient(const Batch* slope, const Block& block, Vector* sums, Held* held, Real* gradient) const {
    const size_t columns = dense_position.size();
    for (size_t column = 0; column < columns; ++column) {
      Batch total = 0.0;
      for (int at = 0; at < block.count; ++at) total += slope[at] * dense[(block.first + at) * columns + column];
      *sums++ += fold(total);
    }
    Batch total = 0.0;
    for (int at = 0; at < block.count; ++at) total += slope[at];
    *sums += fold(total);
    for (const Lookup& lookup : lookups) {
      total = held->slopes;
      for (int at = 0; at < block.count; ++at) {
        const size_t batch = block.first + at;
        total += lookup.values.empty() ? slope[at] : slope[at] * lookup.values[batch];
        if (!(block.is_last && at + 1 == block.count) && lookup.repeats[batch + 1]) continue;
        const int* position = &lookup.position[batch * LANES];
        held->slopes = total, total = 0.0;
        for (int lane = 0; lane < LANES; ++lane) gradient[position[lane]] += held->slopes[lane];
      }
      held++->slopes = total;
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
        single_batches_(data.integer("cells.single_trials") / LANES),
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
    // Roughly, whether the cells outgrow the cache. Within it, fetching ahead only costs time.
    is_vast_ = count * (5 + predictors_[MU].dense_position.size()) * sizeof(double) > 12e6;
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
  size_t size_, zero_batches_, single_batches_;
  int threads_;
  bool is_vast_;
  std::vector<Cells> cells_;
  std::vector<Censoring> censoring_;  // by batch
  std::vector<Tally> tallies_;  // for the count term, where the dispersion is constant
  std::vector<Predictor> predictors_;
  std::vector<Real> coefficients_;  // with a zero at the end, for cells that have no entry in a lookup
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

  using ByChannel = Batch[CHANNELS][Block::MOST];

  // The passes read memory in bursts, which the processor's own prefetching serves at half the speed.
  RISKFIT_INLINE void fetch_ahead(size_t batch) const {
    if (!is_vast_) return;
    fetch(cells_, batch += 2 * Block::MOST);
    for (const Predictor& predictor : predictors_)
      if (predictor.varies) predictor.fetch_batch(batch);
  }

  RISKFIT_INLINE Vector sum_block(const Block& block, const ByChannel& etas, Extras& extras, ByChannel& slopes) const {
    const bool dispersion_varies = predictors_[DISPERSION].varies, mixing_varies = predictors_[MIXING].varies;
    const bool needs_count_term = has_count_term(family_) && dispersion_varies;
    Batch log_density = 0.0;
    for (int at = 0; at < block.count; ++at) {
      const size_t batch = block.first + at;
      fetch_ahead(batch);
      if (dispersion_varies || mixing_varies || (block.is_first && !at))
        prepare(family_, etas[DISPERSION][at * dispersion_varies], etas[MIXING][at * mixing_varies], extras);
      const Cells& here = cells_[batch];
      const bool is_exact = IS_ROUGH || censoring_[batch] == Censoring::none;
      Terms terms = is_exact ? riskfit::evaluate(family_, here, batch < zero_batches_, etas[MU][at], extras)
                             : censored(family_, censoring_[batch], here, etas[MU][at], extras);
      if (needs_count_term && is_exact && batch >= zero_batches_) {
        const Sloped term = count_term(family_, count_of(family_, here), extras);
        terms.log_density += term.value, terms.slope[DISPERSION] += term.slope;
      }
      log_density += here.weight * terms.log_density;
#pragma GCC unroll 3
      for (int channel = 0; channel < CHANNELS; ++channel)
        if (predictors_[channel].exists) slopes[channel][at] = here.weight * terms.slope[channel];
    }
    return fold(log_density);
  }

  // Under a logit, single trials multiply their likelihoods, so that a whole block takes one logarithm.
  RISKFIT_INLINE Vector sum_single_trials(const Block& block, const Batch* etas, Batch* slopes) const {
    Batch numerators = 0.0, denominators = 1.0;
    for (int at = 0; at < block.count; ++at) {
      fetch_ahead(block.first + at);
      const Batch &eta = etas[at], &y = cells_[block.first + at].y, odds = exp(min(eta, -eta));
      numerators += y * eta - max(eta, 0.0), denominators *= 1.0 + odds;
      slopes[at] = y - if_less(eta, 0.0, odds, 1.0) / (1.0 + odds);
    }
    return fold(numerators - log(denominators));
  }

  void sum_partition(size_t partition) {
    Sums& sums = partitions_[partition];
    Vector log_density{};
    std::fill(sums.gradient.begin(), sums.gradient.end(), 0);
    for (auto& dense : sums.dense) std::fill(dense.begin(), dense.end(), Vector{});
    const size_t first = cells_.size() * partition / partitions_.size();
    const size_t end = cells_.size() * (partition + 1) / partitions_.size();
    Extras extras;
    ByChannel etas, slopes;
    etas[DISPERSION][0] = etas[MIXING][0] = 0.0;
    for (size_t batch = first; batch < end; batch += Block::MOST) {
      const int count = std::min<size_t>(Block::MOST, end - batch);
      const Block block{batch, count, batch == first, batch + count == end};
      for (int channel = 0; channel < CHANNELS; ++channel)
        if (predictors_[channel].exists && (predictors_[channel].varies || block.is_first))
          predictors_[channel].values(coefficients_.data(), block, etas[channel], sums.held[channel].data());
      log_density += batch + count <= single_batches_ ? sum_single_trials(block, etas[MU], slopes[MU])
                                                      : sum_block(block, etas, extras, slopes);
      for (int channel = 0; channel < CHANNELS; ++channel)
        if (predictors_[channel].exists)
          predictors_[channel].add_gradient(slopes[channel], block, sums.dense[channel].data(),
                                            sums.held[channel].data(), sums.gradient.data());
    }
    for (size_t at = partition; at < tallies_.size(); at += partitions_.size()) {
      const Sloped term = count_term(family_, tallies_[at].count, extras);
      log_density += fold(tallies_[at].weight * term.value);
      sums.dense[DISPERSION].back() += fold(tallies_[at].weight * term.slope);
    }
    if (!IS_ROUGH) sums.log_density = log_density;
    for (int channel = 0; channel < CHANNELS; ++channel) {
      const Predictor& predictor = predictors_[channel];
      if (!predictor.exists) continue;
      const Vector* dense = sums.dense[channel].data();
      for (int position : predictor.dense_position) sums.gradient[position] += sum(*dense++);
      sums.gradient[predictor.intercept] += sum(*dense);
    }
  }
};

}  // namespace

template <>
std::unique_ptr<Likelihood> over_cells<Real>(const Bundle& data) {
  return std::make_unique<OverCells>(data);
}

}  // namespace riskfit

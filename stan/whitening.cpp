#include "whitening.hpp"

#include "cholesky.hpp"
#include "field.hpp"
#include "sparse.hpp"
#include "stage.hpp"

namespace riskfit {
namespace {

// One term whose levels are independent given the earlier stages, so that L is diagonal. Each level has its own scale,
// since more of the variance is due to the dispersion where the counts are larger.
struct DiagonalStage : Stage {
  int start, size, precision;  // the last is a position in `hyper`
  Sparse coupling;
  Batches information, score, sensitivity, scales, residual, inverse, x, work;

  int padding() const { return x.size() * LANES - size; }
  void fill_work(const double* values) { work.back() = 0.0, std::copy_n(values + start, size, lanes(work)); }

  DiagonalStage(const Bundle& data, const std::string& prefix)
      : start(data.ints.at(prefix + "position").at(0)),
        size(data.ints.at(prefix + "position").size()),
        precision(data.integer(prefix + "precision")),
        coupling(data, prefix + "coupling."),
        information(batched(data.reals.at(prefix + "information"))),
        score(batched(data.reals.at(prefix + "score"))),
        sensitivity(batched(data.reals.at(prefix + "sensitivity"))) {
    scales = residual = inverse = x = work = batched(std::vector<double>(size));
  }

  double forward(const double* e, double* known, const double* hyper) override {
    const double excess = 1 / hyper[0] - 1, prior = hyper[precision];
    residual = score;
    coupling.add_product(known, lanes(residual));
    fill_work(e);
    Vector total{};
    for (size_t at = 0; at < x.size(); ++at) {
      const Batch scale = scales[at] = 1.0 / (1.0 + sensitivity[at] * excess);
      const Batch diagonal = prior + scale * information[at], root = inverse[at] = inverse_sqrt(diagonal);
      const Batch here = x[at] = root * (root * scale * residual[at] + work[at]);
      total += fold(log(diagonal) + prior * here * here);
    }
    std::copy_n(lanes(x), size, known + start);
    return 0.5 * (padding() * std::log(prior) - sum(total));
  }

  void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
               double* e_adjoint) override {
    const double prior = hyper[precision];
    fill_work(known_adjoint);
    Vector of_scale{}, of_prior{};
    for (size_t at = 0; at < x.size(); ++at) {
      const Batch scale = scales[at], own = work[at] - weight * prior * x[at], variance = inverse[at] * inverse[at];
      const Batch of_linear = own * variance, mean = variance * scale * residual[at];
      const Batch of_diagonal = -0.5 * (of_linear * (mean + x[at]) + weight * variance);
      of_scale += fold((of_linear * residual[at] + of_diagonal * information[at]) * sensitivity[at] * scale * scale);
      of_prior += fold(of_diagonal - 0.5 * weight * x[at] * x[at]);
      work[at] = own * inverse[at];
      residual[at] = scale * of_linear;
    }
    std::copy_n(lanes(work), size, e_adjoint + start);
    coupling.add_transposed_product(lanes(residual), known_adjoint);
    hyper_adjoint[0] += sum(of_scale) / (hyper[0] * hyper[0]);
    hyper_adjoint[precision] += sum(of_prior) + 0.5 * weight * padding() / prior;
  }
};

// The entries of the group effects' precision matrix that one number in `hyper` multiplies: those on the diagonal,
// or those below it.
struct PrecisionPart {
  struct Entry {
    int row, column, slot;
    double multiplier;
  };
  int hyper;
  bool is_diagonal;
  std::vector<Entry> entries;
  double half_squares = 0;  // its share of u' precision u / 2, for each unit of that number
};

struct FactoredStage : Stage {
  std::vector<int> position;  // in x, in the order of elimination
  int size;
  Cholesky cholesky;
  bool is_static;  // the factor is computed once, with a scale of one
  std::vector<double> fixed, information;  // on the factor's pattern
  std::vector<PrecisionPart> precision;
  std::vector<double> pull, score;
  Sparse coupling;
  double log_determinant = 0;
  std::vector<double> residual, solved, x, e_adjoint, linear_adjoint;

  FactoredStage(const Bundle& data, const std::string& prefix)
      : position(data.ints.at(prefix + "position")),
        size(position.size()),
        cholesky(size, data.ints.at(prefix + "row"), data.ints.at(prefix + "column")),
        is_static(data.integer(prefix + "is_static")),
        fixed(cholesky.value.size()),
        information(fixed),
        pull(data.reals.at(prefix + "pull")),
        score(data.reals.at(prefix + "score")),
        coupling(data, prefix + "coupling.") {
    const auto &rows = data.ints.at(prefix + "row"), &columns = data.ints.at(prefix + "column");
    const auto& hypers = data.ints.at(prefix + "hyper");
    const auto& multipliers = data.reals.at(prefix + "multiplier");
    const auto &given_fixed = data.reals.at(prefix + "fixed"), &given = data.reals.at(prefix + "information");
    std::map<std::pair<int, bool>, std::vector<PrecisionPart::Entry>> parts;
    for (size_t entry = 0; entry < rows.size(); ++entry) {
      const int row = rows[entry], column = columns[entry], slot = cholesky.slot(row, column);
      fixed[slot] += given_fixed[entry];
      information[slot] += given[entry];
      if (hypers[entry]) parts[{hypers[entry], row == column}].push_back({row, column, slot, multipliers[entry]});
    }
    for (auto& [key, entries] : parts) precision.push_back({key.first, key.second, std::move(entries)});
    residual = solved = x = e_adjoint = linear_adjoint = std::vector<double>(size);
    if (is_static) factor(1, nullptr);
  }

  void factor(double scale, const double* hyper) {
#pragma omp simd
    for (size_t slot = 0; slot < fixed.size(); ++slot) cholesky.value[slot] = fixed[slot] + scale * information[slot];
    for (const PrecisionPart& part : precision) {
      const double number = hyper[part.hyper];
      for (const auto& entry : part.entries) cholesky.value[entry.slot] += number * entry.multiplier;
    }
    log_determinant = cholesky.factor();
  }

  double forward(const double* e, double* known, const double* hyper) override {
    const double scale = is_static ? 1 : hyper[0];
    if (!is_static) factor(scale, hyper);
    residual = score;
    coupling.add_product(known, residual.data());
    for (int at = 0; at < size; ++at) solved[at] = pull[at] + scale * residual[at];
    cholesky.solve(solved.data());
    for (int at = 0; at < size; ++at) x[at] = solved[at] + e[position[at]];
    cholesky.solve_transposed(x.data());
    for (int at = 0; at < size; ++at) known[position[at]] = x[at];
    double result = -log_determinant;
    for (PrecisionPart& part : precision) {
      double squares = 0;
      for (const auto& entry : part.entries) squares += entry.multiplier * x[entry.row] * x[entry.column];
      part.half_squares = part.is_diagonal ? squares / 2 : squares;
      result -= hyper[part.hyper] * part.half_squares;
    }
    return result;
  }

  void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
               double* e_out) override {
    const double scale = is_static ? 1 : hyper[0];
    for (int at = 0; at < size; ++at) e_adjoint[at] = known_adjoint[position[at]];
    for (const PrecisionPart& part : precision) {
      const double pressure = weight * hyper[part.hyper];
      for (const auto& entry : part.entries) {
        e_adjoint[entry.row] -= pressure * entry.multiplier * x[entry.column];
        if (!part.is_diagonal) e_adjoint[entry.column] -= pressure * entry.multiplier * x[entry.row];
      }
    }
    cholesky.solve(e_adjoint.data());
    for (int at = 0; at < size; ++at) e_out[position[at]] = e_adjoint[at];
    if (is_static && coupling.empty()) return;

    linear_adjoint = e_adjoint;
    cholesky.solve_transposed(linear_adjoint.data());
    double scale_adjoint = 0;
    for (int at = 0; at < size; ++at) {
      scale_adjoint += linear_adjoint[at] * residual[at];
      residual[at] = scale * linear_adjoint[at];
    }
    coupling.add_transposed_product(residual.data(), known_adjoint);
    if (is_static) return;

    cholesky.reverse(x.data(), e_adjoint.data(), linear_adjoint.data(), solved.data(), weight);
    const double* adjoint = cholesky.adjoint.data();
#pragma omp simd reduction(+ : scale_adjoint)
    for (size_t slot = 0; slot < information.size(); ++slot) scale_adjoint += adjoint[slot] * information[slot];
    hyper_adjoint[0] += scale_adjoint;
    for (const PrecisionPart& part : precision) {
      double total = -weight * part.half_squares;
      for (const auto& entry : part.entries) total += entry.multiplier * adjoint[entry.slot];
      hyper_adjoint[part.hyper] += total;
    }
  }
};

}  // namespace

struct Whitening::State {
  int size, hypers;
  std::vector<std::unique_ptr<Stage>> stages;
  std::vector<double> known, known_adjoint, e;
  double result = NAN;  // of the last `forward`
};

Whitening::Whitening(const Bundle& data) : state_(new State) {
  State& state = *state_;
  state.size = data.integer("n_latent");
  state.hypers = data.integer("n_hyper");
  state.known.resize(state.size + state.hypers);
  state.known_adjoint = state.known;
  for (std::string prefix; data.has((prefix = "stage" + std::to_string(state.stages.size()) + ".") + "position");)
    if (data.has(prefix + "precision"))
      state.stages.push_back(std::make_unique<DiagonalStage>(data, prefix));
    else if (data.has(prefix + "field_precision"))
      state.stages.push_back(std::make_unique<FieldStage>(data, prefix));
    else
      state.stages.push_back(std::make_unique<FactoredStage>(data, prefix));
}

Whitening::~Whitening() = default;

double Whitening::forward(const double* e, const double* hyper, double* x, bool is_reversed) {
  State& state = *state_;
  if (is_reversed || !std::isfinite(state.result) || !std::equal(state.e.begin(), state.e.end(), e) ||
      !std::equal(hyper, hyper + state.hypers, &state.known[state.size])) {
    std::copy_n(hyper, state.hypers, &state.known[state.size]);
    state.e.assign(e, e + state.size);
    state.result = 0;
    for (auto& stage : state.stages) state.result += stage->forward(e, state.known.data(), hyper);
  }
  std::copy_n(state.known.data(), state.size, x);
  return state.result;
}

void Whitening::reverse(const double* x_adjoint, double result_adjoint, double* e_adjoint, double* hyper_adjoint) {
  State& state = *state_;
  double* const own_hyper_adjoint = std::copy_n(x_adjoint, state.size, state.known_adjoint.data());
  std::fill_n(own_hyper_adjoint, state.hypers, 0);
  for (auto stage = state.stages.rbegin(); stage != state.stages.rend(); ++stage)
    (*stage)->reverse(result_adjoint, &state.known[state.size], state.known_adjoint.data(), own_hyper_adjoint,
                      e_adjoint);
  std::copy_n(own_hyper_adjoint, state.hypers, hyper_adjoint);
}

}  // namespace riskfit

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

// One entry of the group effects' precision matrix, in the lower triangle.
struct PrecisionEntry {
  int row, column, slot, hyper;
  double share;       // of u[row] u[column] in u' precision u / 2
  double multiplier;  // of its number in `hyper`

  double value(const double* numbers) const { return multiplier * numbers[hyper]; }
};

struct FactoredStage : Stage {
  std::vector<int> position;  // in x, in the order of elimination
  int size;
  Cholesky cholesky;
  bool is_static;  // the factor is computed once, with a scale of one
  std::vector<double> fixed, information;  // on the factor's pattern
  std::vector<PrecisionEntry> precision;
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
    for (size_t entry = 0; entry < rows.size(); ++entry) {
      const int row = rows[entry], column = columns[entry], slot = cholesky.slot(row, column);
      fixed[slot] += given_fixed[entry];
      information[slot] += given[entry];
      if (hypers[entry])
        precision.push_back({row, column, slot, hypers[entry], row == column ? 0.5 : 1.0, multipliers[entry]});
    }
    residual = solved = x = e_adjoint = linear_adjoint = std::vector<double>(size);
    if (is_static) factor(1, nullptr);
  }

  void factor(double scale, const double* hyper) {
    for (size_t slot = 0; slot < fixed.size(); ++slot) cholesky.value[slot] = fixed[slot] + scale * information[slot];
    for (const PrecisionEntry& entry : precision) cholesky.value[entry.slot] += entry.value(hyper);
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
    for (const PrecisionEntry& entry : precision)
      result -= entry.share * entry.value(hyper) * x[entry.row] * x[entry.column];
    return result;
  }

  void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
               double* e_out) override {
    const double scale = is_static ? 1 : hyper[0];
    for (int at = 0; at < size; ++at) e_adjoint[at] = known_adjoint[position[at]];
    for (const PrecisionEntry& entry : precision) {
      const double pressure = weight * entry.share * entry.value(hyper);
      e_adjoint[entry.row] -= pressure * x[entry.column];
      e_adjoint[entry.column] -= pressure * x[entry.row];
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
    for (const PrecisionEntry& entry : precision)
      hyper_adjoint[entry.hyper] +=
          entry.multiplier * (adjoint[entry.slot] - weight * entry.share * x[entry.row] * x[entry.column]);
  }
};

}  // namespace

struct Whitening::State {
  int size, hypers;
  std::vector<std::unique_ptr<Stage>> stages;
  std::vector<double> known, known_adjoint;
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

double Whitening::forward(const double* e, const double* hyper, double* x) {
  State& state = *state_;
  std::copy_n(hyper, state.hypers, &state.known[state.size]);
  double result = 0;
  for (auto& stage : state.stages) result += stage->forward(e, state.known.data(), hyper);
  std::copy_n(state.known.data(), state.size, x);
  return result;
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

#include "whitening.hpp"

#include "factored.hpp"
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

#include "model.hpp"

#include <stan/io/array_var_context.hpp>
#include <stan/model/model_header.hpp>

#include "likelihood.hpp"
#include "whitening.hpp"

namespace regression_model_namespace {

using stan::math::var;
using VarVector = Eigen::Matrix<var, -1, 1>;

// What the two nodes share. `values` and `gradient` are over the coefficients, the effects and the constants.
struct Fused {
  riskfit::Whitening whitening;
  std::unique_ptr<riskfit::Likelihood> likelihood, rough;
  int coefficients;
  Eigen::VectorXd values, gradient;
  const double* e = nullptr;
  double* e_adjoint = nullptr;
  riskfit::Likelihood* chosen = nullptr;
};
std::unique_ptr<Fused> fused;

Eigen::VectorXd whiten(const Eigen::VectorXd& hyper, std::ostream*, bool is_reversed = false) {
  Eigen::VectorXd x(fused->coefficients + 1);
  const double adjustment = fused->whitening.forward(fused->e, hyper.data(), fused->values.data(), is_reversed);
  x << fused->values.head(fused->coefficients), adjustment;
  return x;
}

VarVector whiten(const VarVector& hyper_given, std::ostream* out) {
  stan::arena_t<VarVector> hyper = hyper_given, x = whiten(Eigen::VectorXd(hyper.val()), out, true);
  stan::math::reverse_pass_callback([hyper, x]() mutable {
    // The effects reach the target through the likelihood alone, so their adjoints are its gradient.
    const int count = fused->coefficients;
    const Eigen::VectorXd adjoint = x.adj();  // a part of the view itself would be read at the wrong stride
    fused->gradient.head(count) = adjoint.head(count);
    Eigen::VectorXd hyper_adjoint(hyper.size());
    fused->whitening.reverse(fused->gradient.data(), adjoint[count], fused->e_adjoint, hyper_adjoint.data());
    hyper.adj() += hyper_adjoint;
  });
  return x;
}

template <typename Coefficients, typename Constants>
auto fused_log_likelihood(const Coefficients& coefficients_given, const Constants& constants_given, std::ostream*) {
  using Scalar = typename Coefficients::Scalar;
  stan::arena_t<Eigen::Matrix<Scalar, -1, 1>> coefficients = coefficients_given, constants = constants_given;
  fused->values.head(coefficients.size()) = stan::math::value_of(coefficients);
  fused->values.tail(constants.size()) = stan::math::value_of(constants);
  const double value = fused->chosen->evaluate(fused->values.data(), fused->gradient.data());
  if constexpr (std::is_same_v<Scalar, var>)
    return stan::math::make_callback_var(value, [coefficients, constants](auto& result) mutable {
      coefficients.adj() += result.adj() * fused->gradient.head(coefficients.size());
      constants.adj() += result.adj() * fused->gradient.tail(constants.size());
    });
  else
    return value;
}

}  // namespace regression_model_namespace

// The program profiles nothing, and Stan's table of profiles would need TBB.
namespace stan::math {
struct no_profiles {};
}  // namespace stan::math
#define profile_map no_profiles

#include "regression_generated.hpp"

namespace riskfit {
namespace {

stan::math::ChainableStack autodiff_tape;

// The program's own data are the arrays without a dot in their names.
template <typename T>
auto program_data(const Bundle& data, const std::map<std::string, std::vector<T>>& arrays) {
  std::tuple<std::vector<std::string>, std::vector<T>, std::vector<std::vector<size_t>>> found;
  auto& [names, values, shapes] = found;
  for (const auto& [name, array] : arrays) {
    if (name.find('.') != std::string::npos) continue;
    names.push_back(name);
    values.insert(values.end(), array.begin(), array.end());
    shapes.push_back(data.shapes.at(name));
  }
  return found;
}

}  // namespace

using regression_model_namespace::fused;

// A point holds the program's leading parameters, then e, then the program's weights.
struct Model::State {
  stan_model program;
  int leading, latent, weights;
  stan::rng_t unused_rng;

  Eigen::VectorXd take(const double* point) const {
    using Part = Eigen::Map<const Eigen::VectorXd>;
    fused->e = point + leading;
    Eigen::VectorXd own(leading + weights);
    own.head(leading) = Part(point, leading), own.tail(weights) = Part(point + leading + latent, weights);
    return own;
  }
};

Model::Model(const Bundle& data) {
  const int latent = data.integer("n_latent");
  const Eigen::VectorXd zeros = Eigen::VectorXd::Zero(latent + data.integer("n_constants"));
  fused.reset(new regression_model_namespace::Fused{Whitening(data), Likelihood::of(data), Likelihood::rough(data),
                                                    data.integer("n_coefficients"), zeros, zeros});
  auto context = std::make_from_tuple<stan::io::array_var_context>(
      std::tuple_cat(program_data(data, data.reals), program_data(data, data.ints)));
  state_.reset(new State{stan_model(context), data.integer("run.hyperparameters"), latent, data.integer("n_weights"),
                         stan::rng_t()});
}

Model::~Model() = default;

int Model::size() const { return state_->leading + state_->latent + state_->weights; }

double Model::log_density(const double* point, double* gradient, bool is_rough) const {
  const auto& [program, leading, latent, weights, unused_rng] = *state_;
  Eigen::Map<Eigen::VectorXd> result(gradient, size());
  try {
    stan::math::nested_rev_autodiff tape;
    regression_model_namespace::VarVector parameters = state_->take(point);
    fused->e_adjoint = gradient + leading;
    fused->chosen = (is_rough && fused->rough ? fused->rough : fused->likelihood).get();
    stan::math::var value = program.log_prob<true, true>(parameters, nullptr);
    value.grad();
    const Eigen::VectorXd own = parameters.adj();
    result.head(leading) = own.head(leading), result.tail(weights) = own.tail(weights);
    if (std::isfinite(value.val() + result.sum())) return value.val();
  } catch (const std::domain_error&) {
  }
  result.setZero();
  return -INFINITY;
}

void Model::constrain(const double* point, std::vector<double>& outputs) const {
  Eigen::VectorXd parameters = state_->take(point), values;
  state_->program.write_array(state_->unused_rng, parameters, values, true, false, nullptr);
  const double *end = values.data() + values.size() - 1, *weights = end - state_->weights;
  const int constants = fused->values.size() - state_->latent;
  outputs.assign(std::as_const(values).data() + parameters.size() + constants, weights);
  outputs.insert(outputs.end(), fused->values.data() + fused->coefficients, fused->values.data() + state_->latent);
  outputs.insert(outputs.end(), weights, end);
}

}  // namespace riskfit

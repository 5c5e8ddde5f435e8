// One chain of Stan's NUTS. It reads a bundle on standard input and writes doubles on standard output, in the
// order that riskfit/engine/chains.py reads them.
#include <stan/math/prim/fun/Eigen.hpp>
// Stan's Eigen settings must come before any other use of Eigen.
#include <signal.h>
#include <sysexits.h>

#include <boost/random/mixmax.hpp>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <stan/mcmc/hmc/hamiltonians/unit_e_metric.hpp>
#include <stan/mcmc/hmc/integrators/expl_leapfrog.hpp>
#include <stan/mcmc/hmc/nuts/base_nuts.hpp>
#include <stan/mcmc/stepsize_adaptation.hpp>

#include "likelihood.hpp"
#include "metric.hpp"
#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace riskfit {
namespace {

using Rng = boost::random::mixmax;
using Clock = std::chrono::steady_clock;

template <typename Values>
void write(const Values& values) {
  static Clock::time_point flushed = Clock::now();
  std::fwrite(values.data(), sizeof(double), values.size(), stdout);
  // Often enough for a progress bar, without a system call for each draw.
  if (Clock::now() - flushed > std::chrono::milliseconds(100)) std::fflush(stdout), flushed = Clock::now();
}

struct Target {
  const Model& model;
  Metric metric;
  mutable double gradients = 0;

  int num_params_r() const { return model.size(); }
};

template <typename, typename>
struct Hamiltonian : stan::mcmc::unit_e_metric<Target, Rng> {
  using unit_e_metric::unit_e_metric;
  void init(stan::mcmc::unit_e_point& z, stan::callbacks::logger& logger) {
    // A transition starts where the last one ended, and the gradient there is still in z.
    if (is_stale) update_potential_gradient(z, logger);
    is_stale = false;
  }
  void update_potential_gradient(stan::mcmc::unit_e_point& z, stan::callbacks::logger&) {
    z.V = -model_.model.log_density(model_.metric.to_model(z.q).data(), z.g.data());
    model_.metric.pull_back(z.g);
    z.g = -z.g;
    ++model_.gradients;
  }
  bool is_stale = true;
};

class Chain : stan::mcmc::base_nuts<Target, Hamiltonian, stan::mcmc::expl_leapfrog, Rng> {
 public:
  Chain(Target& target, Rng& rng, int max_depth) : base_nuts(target, rng), target_(target) {
    set_max_depth(max_depth);
    z_.q.setZero();
  }

  // Overdispersed: uniform on (-2, 2) in units of the posterior's scale, or nearer where that has no density.
  void start(const Bundle& data) {
    target_.metric.scale_by_curvature(target_.model, data.integer("run.hyperparameters"));
    for (double radius = 2; radius > 1e-6; radius /= 2) {
      for (double& coordinate : z_.q) coordinate = radius * (2 * rand_uniform_() - 1);
      hamiltonian_.update_potential_gradient(z_, logger_);
      // A start on the far side of a steep wall would take the whole warm-up to leave.
      if (std::isfinite(z_.V) && z_.g.cwiseAbs().maxCoeff() < 50) break;
    }
    if (!std::isfinite(z_.V)) throw std::runtime_error("the density is not finite near the starting point");
    set_nominal_stepsize(std::pow(size(), -0.25));
  }

  void resume(const std::vector<double>& state) {
    const double* next = state.data();
    set_nominal_stepsize(*next++);
    const auto take = [&](auto& array) { std::copy_n(next, array.size(), array.data()), next += array.size(); };
    take(target_.metric.centre), take(target_.metric.scale), take(target_.metric.mixing);
  }

  void save() {
    write(std::array{target_.gradients, get_nominal_stepsize()});
    write(target_.metric.to_model(z_.q)), write(target_.metric.scale), write(target_.metric.mixing);
  }

  // Adapts the step size through a window, and then the metric if asked.
  void warm_up(int iterations, double acceptance, bool learns_metric) {
    stan::mcmc::stepsize_adaptation adaptation;
    adaptation.set_mu(std::log(nom_epsilon_));
    adaptation.set_delta(acceptance);
    // Calmer than Stan's 0.05, which in a short window ends far from the acceptance asked for.
    adaptation.set_gamma(0.15);
    // Early draws may still be on their way to the bulk of the posterior.
    const int skipped = iterations / 5, kept = learns_metric ? iterations - skipped : 0;
    Eigen::MatrixXd draws(size(), kept), gradients(size(), kept);
    for (int iteration = 0; iteration < iterations; ++iteration) {
      adaptation.learn_stepsize(nom_epsilon_, step());
      if (kept && iteration >= skipped) draws.col(iteration - skipped) = z_.q, gradients.col(iteration - skipped) = z_.g;
      write(std::array{nom_epsilon_});
    }
    adaptation.complete_adaptation(nom_epsilon_);
    if (!learns_metric) return;
    target_.metric.learn(std::move(draws), std::move(gradients));
    z_.q.setZero();
    hamiltonian_.is_stale = true;
  }

  // A divergence counts even where thinning drops its draw.
  void draw(int thin) {
    double acceptance = 0;
    bool diverged = false;
    for (; thin; --thin) acceptance = step(), diverged |= divergent_;
    write(std::array<double, 7>{-z_.V, double(diverged), energy_, double(n_leapfrog_), double(depth_), epsilon_,
                                acceptance});
    write(target_.model.constrain(target_.metric.to_model(z_.q).data()));
  }

 private:
  Target& target_;
  stan::callbacks::logger logger_;

  int size() const { return target_.model.size(); }
  double step() {
    stan::mcmc::sample from(z_.q, 0, 0);
    return transition(from, logger_).accept_stat();
  }
};

void sample(const Bundle& data) {
  const Model model(data);
  const int dense = data.integer("run.dense");
  const auto given = [&](const char* name) {
    const auto& values = data.reals.at(name);
    return Eigen::Map<const Eigen::MatrixXd>(values.data(), model.size(), values.size() / model.size());
  };
  Target target{model,
                {given("run.start"), Eigen::VectorXd::Ones(model.size()), Eigen::MatrixXd::Identity(dense, dense),
                 given("run.ridges")}};
  const auto& seed = data.ints.at("run.seed");
  Rng rng(seed.at(0), seed.at(1), seed.at(2), seed.at(3));
  Chain chain(target, rng, data.integer("run.max_depth"));
  data.has("run.state") ? chain.resume(data.reals.at("run.state")) : chain.start(data);
  const auto& windows = data.ints.at("run.windows");
  for (size_t window = 0; window < windows.size(); ++window)
    chain.warm_up(windows[window], data.real("run.acceptance"), window + 1 < windows.size());
  const int thin = data.integer("run.thin");
  for (int draw = data.integer("run.draws"); draw; --draw) chain.draw(thin);
  chain.save();
}

// For each column of run.points, the value and the gradient: of the likelihood alone, or of the whole program and
// then with its transformed parameters. Tests and benchmarks check the kernels through this.
void evaluate(const Bundle& data, bool whole) {
  const auto model = whole ? std::make_unique<Model>(data) : nullptr;
  Likelihood likelihood(data);
  const auto& points = data.reals.at("run.points");
  std::vector<double> gradient(data.shapes.at("run.points")[0]);
  for (const double* point = points.data(); point < points.data() + points.size(); point += gradient.size()) {
    double value = 0;
    for (int repeat = data.integer("run.repeats"); repeat; --repeat)
      value = whole ? model->log_density(point, gradient.data()) : likelihood.evaluate(point, gradient.data());
    write(std::array{value}), write(gradient);
    if (whole) write(model->constrain(point));
  }
}

}  // namespace
}  // namespace riskfit

int main(int count, char** arguments) {
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // elsewhere, or if the parent is already gone, the broken pipe ends it
#endif
  std::ios::sync_with_stdio(false);
  static char buffer[1 << 18];
  std::setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
  try {
    const std::string mode = count > 1 ? arguments[1] : "";
    const riskfit::Bundle data(std::cin);
    mode == "sample" ? riskfit::sample(data) : riskfit::evaluate(data, mode == "density");
  } catch (const std::bad_alloc&) {
    std::cerr << "It ran out of memory.\n";
    return EX_OSERR;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EX_DATAERR;
  }
}

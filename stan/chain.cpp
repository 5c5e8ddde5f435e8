// Runs chains one after another. It reads the model's bundle on standard input and then one for each chain, and writes
// doubles on standard output, in the order that riskfit/engine/chains.py reads them.
#include "sampler.hpp"
// That must come first.
#include <signal.h>
#include <sysexits.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <iostream>
#include <stan/mcmc/stepsize_adaptation.hpp>
#include <utility>

#include "likelihood.hpp"
#ifdef __linux__
#include <sys/prctl.h>
#endif

namespace riskfit {
namespace {

using Clock = std::chrono::steady_clock;

template <typename Values>
void write(const Values& values) {
  static Clock::time_point flushed = Clock::now();
  std::fwrite(values.data(), sizeof(double), values.size(), stdout);
  // Often enough for a progress bar, without a system call for each draw.
  if (Clock::now() - flushed > std::chrono::milliseconds(100)) std::fflush(stdout), flushed = Clock::now();
}

class Chain : Sampler {
 public:
  using Sampler::Sampler;

  // Overdispersed: uniform on (-2, 2) in units of the posterior's scale, or nearer where that has no density.
  void start(int hyperparameters) {
    target_.metric.scale_by_curvature(target_.model, hyperparameters);
    for (double radius = 2; radius > 1e-6; radius /= 2) {
      for (double& coordinate : z().q) coordinate = radius * (2 * uniform() - 1);
      refresh();
      // A start on the far side of a steep wall would take the whole warm-up to leave.
      if (std::isfinite(z().V) && z().g.cwiseAbs().maxCoeff() < 50) break;
    }
    if (!std::isfinite(z().V)) throw std::runtime_error("the density is not finite near the starting point");
    step_ = std::pow(size(), -0.25);
  }

  void resume(const std::vector<double>& state) {
    const double* next = state.data();
    step_ = *next++;
    const auto take = [&](auto& array) { std::copy_n(next, array.size(), array.data()), next += array.size(); };
    take(target_.metric.centre), take(target_.metric.scale), take(target_.metric.mixing);
    z().q.setZero();
    refresh();
  }

  void save() {
    static std::clock_t counted = 0;
    const std::clock_t before = std::exchange(counted, std::clock());
    write(std::array{target_.gradients, double(counted - before) / CLOCKS_PER_SEC, step_});
    target_.to_model(z().q);
    write(target_.point), write(target_.metric.scale), write(target_.metric.mixing);
    std::fflush(stdout);
  }

  // Adapts the step size through a window, and then the metric if asked.
  void warm_up(int iterations, double acceptance, bool learns_metric, bool needs_nuts) {
    stan::mcmc::stepsize_adaptation adaptation;
    adaptation.set_mu(std::log(step_));
    adaptation.set_delta(acceptance);
    // Calmer than Stan's 0.05, which in a short window ends far from the acceptance asked for.
    adaptation.set_gamma(0.15);
    // Early draws may still be on their way to the bulk of the posterior.
    const int skipped = iterations / 5, kept = learns_metric ? iterations - skipped : 0;
    Eigen::MatrixXd draws(size(), kept), gradients(size(), kept);
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const double step = std::min(step_, MOST_STEP);
      const Move move = uses_nuts(needs_nuts) ? no_u_turn(step) : fixed_length(step, std::lround(TURN / step));
      adaptation.learn_stepsize(step_, move.acceptance);
      if (const int column = iteration - skipped; kept && column >= 0)
        draws.col(column) = z().q, gradients.col(column) = z().g;
      write(std::array{step_});
    }
    adaptation.complete_adaptation(step_);
    step_ = std::min(step_, MOST_STEP);
    if (!learns_metric) return;
    target_.metric.learn(std::move(draws), std::move(gradients));
    z().q.setZero();
    refresh();
  }

  // A divergence counts even where thinning drops its draw.
  void draw(int thin, bool needs_nuts) {
    const int steps = std::ceil(TURN / std::max(step_, LEAST_FIXED_STEP));
    Move move;
    bool diverged = false;
    for (; thin; --thin) {
      move = uses_nuts(needs_nuts) ? no_u_turn(step_) : fixed_length(TURN / steps, steps);
      diverged |= move.diverged;
    }
    write(std::array{-z().V, double(diverged), energy(), move.steps, move.depth, move.step, move.acceptance});
    target_.model.constrain(target_.to_model(z().q), outputs_);
    write(outputs_);
  }

 private:
  double step_;
  std::vector<double> outputs_;

  int size() const { return target_.model.size(); }
  bool uses_nuts(bool needs_nuts) const { return needs_nuts || step_ < LEAST_FIXED_STEP; }
};

void run_chain(const Model& model, const Bundle& data, const Bundle& run) {
  const int dense = data.integer("run.dense");
  const auto columns = [&](const std::vector<double>& values) {
    return Eigen::Map<const Eigen::MatrixXd>(values.data(), model.size(), values.size() / model.size());
  };
  Target target{model,
                {columns(run.reals.at("start")), Eigen::VectorXd::Ones(model.size()),
                 Eigen::MatrixXd::Identity(dense, dense), columns(data.reals.at("run.ridges"))}};
  const auto& halves = run.ints.at("seed");
  Rng rng(std::uint64_t(std::uint32_t(halves.at(0))) << 32 | std::uint32_t(halves.at(1)));
  Chain chain(target, rng, run.integer("max_depth"));
  const bool is_fresh = !run.has("state"), needs_nuts = run.integer("nuts");
  is_fresh ? chain.start(data.integer("run.hyperparameters")) : chain.resume(run.reals.at("state"));
  const auto& windows = run.ints.at("windows");
  // Until there is a metric, only NUTS can tell how far to go.
  for (size_t window = 0; window < windows.size(); ++window)
    chain.warm_up(windows[window], run.real("acceptance"), window + 1 < windows.size(),
                  needs_nuts || (is_fresh && !window));
  const int thin = run.integer("thin");
  for (int draw = run.integer("draws"); draw; --draw) chain.draw(thin, needs_nuts);
  chain.save();
}

void sample(const Bundle& data) {
  const Model model(data);
  while (std::cin.peek() != EOF) run_chain(model, data, Bundle(std::cin));
}

// For each column of run.points, the value and the gradient: of the likelihood alone, exact or rough, or of the whole
// program and then with its transformed parameters. Tests and benchmarks check the kernels through this.
void evaluate(const Bundle& data, const std::string& mode) {
  const bool whole = mode == "density";
  const auto model = whole ? std::make_unique<Model>(data) : nullptr;
  const auto likelihood = mode == "rough" ? Likelihood::rough(data) : Likelihood::of(data);
  if (!likelihood) throw std::runtime_error("the model has no rough gradient");
  std::vector<double> outputs;
  const auto& points = data.reals.at("run.points");
  std::vector<double> gradient(data.shapes.at("run.points")[0]);
  for (const double* point = points.data(); point < points.data() + points.size(); point += gradient.size()) {
    double value = 0;
    for (int repeat = data.integer("run.repeats"); repeat; --repeat)
      value = whole ? model->log_density(point, gradient.data()) : likelihood->evaluate(point, gradient.data());
    write(std::array{value}), write(gradient);
    if (whole) model->constrain(point, outputs), write(outputs);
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
    mode == "sample" ? riskfit::sample(data) : riskfit::evaluate(data, mode);
  } catch (const std::bad_alloc&) {
    std::cerr << "It ran out of memory.\n";
    return EX_OSERR;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EX_DATAERR;
  }
}

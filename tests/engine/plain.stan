// The oracle: the same models as stan/regression.stan, in Stan's own distributions, one row at a time, with
// nothing whitened, centred or collapsed. It is evaluated, never sampled.
functions {
  real cdf(real x, int link) {
    if (link == 2) return inv_logit(x);
    if (link == 3) return 0.5 * erfc(-x / sqrt(2));
    return -expm1(-exp(x));
  }

  real count_log_mass(int y, int n, int kernel, int link, real eta, real dispersion) {
    if (kernel == 0) return link == 2 ? binomial_logit_lpmf(y | n, eta) : binomial_lpmf(y | n, cdf(eta, link));
    if (kernel == 1) return beta_binomial_lpmf(y | n, cdf(eta, link) * dispersion, (1 - cdf(eta, link)) * dispersion);
    if (kernel == 2) return poisson_log_lpmf(y | eta);
    return neg_binomial_2_log_lpmf(y | eta, dispersion);
  }

  // The rate that gives the mean is found by bisection, and two Newton steps then carry its gradient.
  real com_poisson_log_mass(int y, real eta, real shape) {
    vector[250] counts = linspaced_vector(250, 0, 249);
    vector[250] penalty = shape * lgamma(counts + 1);
    real log_rate = 0;
    for (k in 0 : 24) log_rate += 2 ^ (7 - k) * (dot_product(softmax(counts * log_rate - penalty), counts) > exp(eta) ? -1 : 1);
    for (k in 1 : 2) {
      vector[250] mass = softmax(counts * log_rate - penalty);
      log_rate += (exp(eta) - dot_product(mass, counts)) / dot_product(mass, square(counts - dot_product(mass, counts)));
    }
    return y * log_rate - shape * lgamma(y + 1) - log_sum_exp(counts * log_rate - penalty);
  }

  // A flexible baseline's log cumulative hazard, and its slope by the log time.
  vector baseline(real y, vector heights, data vector knots) {
    int k = 1;
    while (k < size(knots) - 1 && log(y) > knots[k + 1]) k += 1;
    real slope = (heights[k + 1] - heights[k]) / (knots[k + 1] - knots[k]);
    return [heights[k] + slope * (log(y) - knots[k]), slope]';
  }

  // P(Y > y), of a family without its extra zeros.
  real above(data real y, int kernel, real eta, real mu, real dispersion, vector heights, data vector knots) {
    if (kernel == 4) return exp(normal_lcdf(-y | -mu, dispersion));
    if (kernel == -1) return exp(lognormal_lccdf(y | mu, dispersion));
    if (kernel == 6) return 1 - gamma_p(dispersion, y * dispersion / mu);
    if (kernel == 9) return exp(weibull_lccdf(y | dispersion, mu / tgamma(1 + 1 / dispersion)));
    if (kernel == 10) return exp(-exp(baseline(y, heights, knots)[1] - eta));
    real rest = 1;
    for (k in 0 : to_int(y))
      rest -= exp(kernel == 8 ? com_poisson_log_mass(k, eta, dispersion) : count_log_mass(k, 0, kernel, 1, eta, dispersion));
    return rest;
  }

  real prior_log_density(real x, int code, data row_vector a) {
    if (code == 1) return normal_lpdf(x | a[1], a[2]);
    if (code == 2) return student_t_lpdf(x | a[1], a[2], a[3]);
    if (code == 3) return cauchy_lpdf(x | a[1], a[2]);
    if (code == 4) return logistic_lpdf(x | a[1], a[2]);
    if (code == 5) return exponential_lpdf(x | a[1]);
    if (code == 6) return gamma_lpdf(x | a[1], a[2]);
    if (code == 7) return inv_gamma_lpdf(x | a[1], a[2]);
    if (code == 8) return lognormal_lpdf(x | a[1], a[2]);
    return beta_lpdf(x | a[1], a[2]);
  }
}
data {
  int size;
  int rows;
  int kernel; // -1 is the lognormal, and -2 the stopping ratio
  int link;
  int zeros;
  int piles_at_trials;
  vector[rows] y;
  array[rows] int trials;
  vector[rows] weight;
  array[rows] int censoring; // 1 is left, 2 right and 3 an interval
  vector[rows] end;
  int n_knots;
  vector[n_knots] knots;
  // For mu, the dispersion and zi, hu or nu.
  array[3] matrix[rows, size] design;
  array[3] vector[rows] shift;
  array[3] int is_linked; // 0 for a constant on its own scale
  int n_thresholds;
  array[n_thresholds] int thresholds;
  array[n_thresholds] matrix[rows, size] specific;

  int n_priors;
  matrix[n_priors, size] prior_of;
  array[n_priors] int prior_code;
  matrix[n_priors, 3] prior_arguments;

  // Each term's SDs, then its correlations, then its effects level by level, as positions in theta.
  int n_terms;
  array[n_terms] int term_size;
  array[n_terms] int term_levels;
  array[n_terms] int is_correlated;
  vector[n_terms] lkj;
  // A Student term's df, and the first of its levels' log weights, as positions in theta; or 0.
  array[n_terms] int df;
  array[n_terms] int first_weight;
  int n_places;
  array[n_places] int places;
}
parameters {
  vector[size] theta;
}
model {
  for (i in 1 : rows) {
    real eta = design[1, i] * theta + shift[1, i];
    real dispersion = design[2, i] * theta + shift[2, i];
    real mixing = design[3, i] * theta + shift[3, i];
    if (is_linked[2]) dispersion = exp(dispersion);
    if (is_linked[3]) mixing = kernel == 5 ? 1 + exp(mixing) : inv_logit(mixing);
    int count = to_int(y[i]);
    real mu = link == 1 ? exp(eta) : eta;
    real term;
    if (censoring[i]) {
      real shape = dispersion + 0.1 * (kernel == 8) * is_linked[2];
      real share = zeros ? 1 - mixing : 1;
      if (zeros == 2) share /= above(0, kernel, eta, mu, shape, theta[thresholds], knots);
      real beyond = above(y[i], kernel, eta, mu, shape, theta[thresholds], knots);
      if (censoring[i] == 3) beyond -= above(end[i], kernel, eta, mu, shape, theta[thresholds], knots);
      term = censoring[i] == 1 ? log1m(share * beyond) : log(share * beyond);
    } else if (kernel == 9) term = weibull_lpdf(y[i] | dispersion, mu / tgamma(1 + 1 / dispersion));
    else if (kernel == 10) {
      vector[2] line = baseline(y[i], theta[thresholds], knots);
      term = log(line[2] / y[i]) + line[1] - eta - exp(line[1] - eta);
    } else if (kernel >= 0 && kernel < 4) {
      term = count_log_mass(count, trials[i], kernel, link, eta, dispersion);
      if (zeros == 1) term = count != piles_at_trials * trials[i] ? log1m(mixing) + term : log_mix(mixing, 0, term);
      if (zeros == 2) {
        real none = count_log_mass(0, trials[i], kernel, link, eta, dispersion);
        term = count ? log1m(mixing) + term - log1m_exp(none) : log(mixing);
      }
    } else if (kernel == 4) term = normal_lpdf(y[i] | mu, dispersion);
    else if (kernel == 5) term = student_t_lpdf(y[i] | mixing, mu, dispersion);
    else if (kernel == 6) term = gamma_lpdf(y[i] | dispersion, dispersion / mu);
    else if (kernel == 8) term = com_poisson_log_mass(count, eta, dispersion + 0.1 * is_linked[2]);
    else if (kernel == -1) term = lognormal_lpdf(y[i] | mu, dispersion);
    else if (kernel == -2) {
      term = 0;
      for (k in 1 : min(count + 1, n_thresholds)) {
        real stopping = theta[thresholds[k]] - eta - specific[k, i] * theta;
        if (k > count) term += log(cdf(stopping, link));
        else term += link == 4 ? -exp(stopping) : log(cdf(-stopping, link));
      }
    } else if (link == 2) term = ordered_logistic_lpmf(count + 1 | eta, theta[thresholds]);
    else if (link == 3) term = ordered_probit_lpmf(count + 1 | eta, theta[thresholds]);
    else {
      real reached = count ? exp(-exp(theta[thresholds[count]] - eta)) : 1;
      real passed = count < n_thresholds ? exp(-exp(theta[thresholds[count + 1]] - eta)) : 0;
      term = count ? log(reached - passed) : log(cdf(theta[thresholds[1]] - eta, link));
    }
    target += weight[i] * term;
  }

  for (k in 1 : n_priors) target += prior_log_density(prior_of[k] * theta, prior_code[k], prior_arguments[k]);
  int at = 1;
  for (t in 1 : n_terms) {
    int k = term_size[t];
    vector[k] sds = theta[segment(places, at, k)];
    matrix[k, k] correlation = identity_matrix(k);
    at += k;
    if (is_correlated[t]) {
      for (i in 2 : k) {
        for (j in 1 : i - 1) {
          correlation[i, j] = theta[places[at]];
          correlation[j, i] = theta[places[at]];
          at += 1;
        }
      }
      target += lkj_corr_lpdf(correlation | lkj[t]);
    }
    for (level in 1 : term_levels[t]) {
      vector[k] effects = theta[segment(places, at, k)];
      matrix[k, k] scale = quad_form_diag(correlation, sds);
      if (df[t]) {
        // The effects are Student t, and the weight has its distribution given them.
        real nu = theta[df[t]];
        real log_weight = theta[first_weight[t] + level - 1];
        target += multi_student_t_lpdf(effects | nu, zeros_vector(k), scale) + log_weight;
        target += gamma_lpdf(exp(log_weight) | (nu + k) / 2, (nu + quad_form(inverse(scale), effects)) / 2);
      } else target += multi_normal_lpdf(effects | zeros_vector(k), scale);
      at += k;
    }
  }
}

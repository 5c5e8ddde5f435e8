// Shipping accidents on a sea grid: monthly counts that are mostly zero, in cells within bands of latitude.
// As a formula: accidents ~ x + offset(log(traffic)) + (1 | band/cell), with the family
// zero_inflated_negbinomial.
functions {
  // With probability `zi` the count is zero whatever the traffic. Otherwise it is negative binomial.
  real inflated_lpmf(int count, real log_mean, real shape, real zi) {
    real by_chance = log1m(zi) + neg_binomial_2_log_lpmf(count | log_mean, shape);
    return count == 0 ? log_sum_exp(log(zi), by_chance) : by_chance;
  }
}
data {
  int<lower=1> N;                        // months in a cell
  int<lower=1> K;                        // predictors
  int<lower=1> B;                        // bands
  int<lower=1> C;                        // cells
  matrix[N, K] x;                        // centred
  vector<lower=0>[N] traffic;
  array[N] int<lower=1, upper=C> cell;
  array[C] int<lower=1, upper=B> band;   // of each cell
  array[N] int<lower=0> accidents;
}
transformed data {
  vector[N] log_traffic = log(traffic);
}
parameters {
  real intercept;
  vector[K] b;
  real<lower=0> sd_band;
  real<lower=0> sd_cell;
  // A cell has few accidents, so the effects sample best in units of their SD.
  vector<multiplier=sd_band>[B] band_effect;
  vector<multiplier=sd_cell>[C] cell_effect;
  real<lower=0> shape;
  real<lower=0, upper=1> zi;
}
model {
  intercept ~ normal(-9, 3);
  b ~ normal(0, 1);
  sd_band ~ normal(0, 1);
  sd_cell ~ normal(0, 1);
  band_effect ~ normal(0, sd_band);
  cell_effect ~ normal(0, sd_cell);
  shape ~ gamma(2, 0.5);

  vector[N] log_mean = intercept + x * b + log_traffic + (band_effect[band] + cell_effect)[cell];
  for (n in 1:N) {
    accidents[n] ~ inflated(log_mean[n], shape, zi);
  }
}
generated quantities {
  vector[N] log_lik;
  vector[N] expected;
  {
    vector[N] log_mean = intercept + x * b + log_traffic + (band_effect[band] + cell_effect)[cell];
    for (n in 1:N) {
      log_lik[n] = inflated_lpmf(accidents[n] | log_mean[n], shape, zi);
    }
    expected = (1 - zi) * exp(log_mean);
  }
}

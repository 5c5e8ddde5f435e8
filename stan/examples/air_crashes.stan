// Who survives an air crash? Deaths among those aboard, with an intercept and a yearly slope for each maker.
// As a formula: deaths | trials(aboard) ~ year + (1 + year | maker), with the family binomial.
data {
  int<lower=1> N;                        // crashes
  int<lower=1> J;                        // makers
  array[N] int<lower=1, upper=J> maker;
  vector[N] year;                        // standardised
  array[N] int<lower=1> aboard;
  array[N] int<lower=0, upper=aboard> deaths;
}
parameters {
  real intercept;                        // the log odds of dying, for a typical maker in the mean year
  real slope;
  vector<lower=0>[2] spread;             // the SDs of the makers' intercepts and slopes
  real<lower=-1, upper=1> correlation;
  // Each maker has hundreds of people aboard, so these sample best as they are, with no standardising.
  vector[J] maker_intercept;
  vector[J] maker_slope;
}
model {
  intercept ~ normal(1.4, 1);
  slope ~ normal(0, 0.5);
  spread ~ normal(0, 0.6);
  target += log1m(square(correlation));  // lkj(2), for two dimensions

  // A bivariate normal, written as the intercept and then the slope given the intercept.
  maker_intercept ~ normal(intercept, spread[1]);
  maker_slope ~ normal(slope + correlation * spread[2] / spread[1] * (maker_intercept - intercept),
                       spread[2] * sqrt(1 - square(correlation)));

  deaths ~ binomial_logit(aboard, maker_intercept[maker] + maker_slope[maker] .* year);
}
generated quantities {
  vector[N] log_lik;
  array[N] int new_deaths;
  for (n in 1:N) {
    real log_odds = maker_intercept[maker[n]] + maker_slope[maker[n]] * year[n];
    log_lik[n] = binomial_logit_lpmf(deaths[n] | aboard[n], log_odds);
    new_deaths[n] = binomial_rng(aboard[n], inv_logit(log_odds));
  }
}

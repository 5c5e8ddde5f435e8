// When did flying get safer? Yearly counts whose Poisson rate changed once, after any year but the last.
// Stan samples no whole numbers, so the year is summed out of the likelihood and drawn afterwards.
data {
  int<lower=2> T;
  array[T] int year;                     // in order
  array[T] int<lower=0> crashes;
}
transformed data {
  real mean_count = mean(crashes);
  vector[T] total = cumulative_sum(to_vector(crashes));
  for (t in 2:T) {
    if (year[t] <= year[t - 1]) {
      reject("Sort the rows by year: ", year[t], " follows ", year[t - 1], ".");
    }
  }
}
parameters {
  real<lower=0> before;                  // crashes a year
  real<lower=0> after;
}
transformed parameters {
  // The log-likelihood if year t is the last of the old rate, less a constant.
  vector[T - 1] log_weight;
  for (t in 1:(T - 1)) {
    log_weight[t] = total[t] * log(before) - t * before
                    + (total[T] - total[t]) * log(after) - (T - t) * after;
  }
}
model {
  before ~ exponential(1 / mean_count);
  after ~ exponential(1 / mean_count);
  target += log_sum_exp(log_weight);
}
generated quantities {
  int last_year = year[categorical_logit_rng(log_weight)];
  real ratio = after / before;
  int next_crashes = poisson_rng(after);
}

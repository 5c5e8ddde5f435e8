# Fits one case with brms, at 4 chains of 1,000 draws, and prints its figures as JSON. Run by benchmarks/peers.py.
# Usage: Rscript brms.R CASE_AS_JSON CSV CORES
arguments <- commandArgs(trailingOnly = TRUE)
case <- jsonlite::fromJSON(arguments[[1]], simplifyVector = FALSE)
spec <- case$model
suppressMessages({
  library(brms)
  cmdstanr::set_cmdstan_path(Sys.getenv("CMDSTAN"))
})

priors <- empty_prior()
for (key in names(spec$priors)) {
  priors <- priors + set_prior(spec$priors[[key]], class = sub("_.*", "", key), dpar = sub("^[^_]*_?", "", key))
}
model <- bf(as.formula(spec$formula))
for (name in names(spec$parameter_formulas)) {
  model <- model + lf(as.formula(paste(name, spec$parameter_formulas[[name]])))
}
rows <- read.csv(arguments[[2]], na.strings = "")

cat("started\n")
wall_s <- system.time(fit <- brm(
  model, rows, family = spec$family, prior = priors, backend = "cmdstanr", cores = as.integer(arguments[[3]]),
  control = list(adapt_delta = c(case$brms_adapt_delta, 0.8)[[1]]), init = case$brms_init,
  seed = 1, refresh = 0, silent = 2
))[["elapsed"]]

reported <- grep("^(lp__|lprior|Intercept)", variables(fit), value = TRUE, invert = TRUE)
ess <- apply(as.array(fit, variable = reported), 3, posterior::ess_bulk)
figures <- list(wall_s = wall_s, cpu_s = sum(rstan::get_elapsed_time(fit$fit)), ess = min(ess, na.rm = TRUE))
cat(jsonlite::toJSON(figures, auto_unbox = TRUE), "\n", sep = "")

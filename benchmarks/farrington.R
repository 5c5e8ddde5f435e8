# Prints farringtonFlexible's alarms, at the settings of Noufaily et al. (2013). Run by benchmarks/time_series.py.
# Usage: Rscript farrington.R WEEKS_TO_WATCH, with a line of weekly counts for each series on standard input.
suppressMessages(library(surveillance))
watched <- as.integer(commandArgs(trailingOnly = TRUE)[[1]])
for (line in readLines(file("stdin"))) {
  counts <- scan(text = line, quiet = TRUE)
  found <- suppressWarnings(farringtonFlexible(sts(counts, frequency = 52), control = list(
    range = (length(counts) - watched + 1):length(counts), b = 4, w = 3, noPeriods = 10, alpha = 0.01,
    weightsThreshold = 2.58, pastWeeksNotIncluded = 26, pThresholdTrend = 1, thresholdMethod = "nbPlugin"
  )))
  cat(as.integer(alarms(found) %in% TRUE), "\n")
}

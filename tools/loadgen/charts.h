// Chooses the plots of the HTML report and computes their points.
#pragma once

#include <span>
#include <vector>

#include "tools/loadgen/plot.h"
#include "tools/loadgen/report.h"

namespace tandem::loadgen {

std::vector<Plot> ChartsOfRun(const Result& result, const Targets& targets);

// Plots latency and goodput against the load, with one point for each run.
std::vector<Plot> ChartsOfSweep(std::span<const Result> results, const Targets& targets);

}  // namespace tandem::loadgen

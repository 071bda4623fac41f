#pragma once

#include "engine/platform/platform.h"

// One rank's program. Nothing in it knows where the ranks run.
void train(const shardsim::Platform& platform);

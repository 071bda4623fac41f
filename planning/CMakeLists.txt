shardsim_layer(planning
  SOURCES
    adapters.cpp architectures.cpp condition.cpp full_size_job.cpp
    estimate.cpp hazards.cpp inventory.cpp miniature.cpp
    placement.cpp plan.cpp access_trace.cpp sizes.cpp small_language_model.cpp small_probe.cpp
  LAYERS scenarios
  PRIVATE PkgConfig::muparser)

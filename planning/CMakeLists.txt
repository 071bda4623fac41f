shardsim_layer(planning
  SOURCES
    adapters.cpp architectures.cpp blueprint.cpp
    forecast.cpp hazards.cpp inventory.cpp miniature.cpp
    placement.cpp plan.cpp rehearsal.cpp sizes.cpp small_language_model.cpp small_probe.cpp
  LAYERS scenarios)

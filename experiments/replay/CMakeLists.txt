if(NOT UBEP_HAVE_TOOL AND NOT UBEP_HAVE_CUDA)
  return()
endif()

# ub_replay_base needs none of the tool's libraries, so that ubep-gpu-bench can have it.
set(left_out backend_sim.c combinations.c tool_providers.c)
if(NOT UBEP_HAVE_CUDA)
  list(APPEND left_out backend_cuda.c bare_providers.c)
endif()
ubep_folder(ub_replay_base EXCEPT ${left_out}
  USES ub_bench ub_system $<TARGET_NAME_IF_EXISTS:ub_gpu_bench>)

if(UBEP_HAVE_TOOL)
  add_library(ub_replay STATIC combinations.c tool_providers.c)
  target_link_libraries(ub_replay PUBLIC ub_replay_base ub_simmodel ub_workload)
  target_compile_definitions(ub_replay PRIVATE
    UB_HAVE_CUDA=${UBEP_HAVE_CUDA} UB_HAVE_SIMGRID=${UBEP_HAVE_SIMGRID})
  if(UBEP_HAVE_SIMGRID)
    target_sources(ub_replay PRIVATE backend_sim.c)
    target_link_libraries(ub_replay PUBLIC ub_sim)
  endif()
endif()

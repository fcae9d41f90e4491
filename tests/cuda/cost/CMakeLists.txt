add_library(ub_cost STATIC counts.c issue.c memory.c model.c)
target_link_libraries(ub_cost PUBLIC ub_ptx)
if(NOT UBEP_HAVE_CUDA)
  return()
endif()

add_executable(kernel_cost kernel_cost.c rounds.c
  ${PROJECT_SOURCE_DIR}/experiments/harness/reference_numbers.c)
target_link_libraries(kernel_cost PRIVATE cuda_double ubep_shared m)
target_compile_definitions(kernel_cost PRIVATE UB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
ubep_pytest(kernel_cost test_kernel_cost.py UBEP_KERNEL_COST=$<TARGET_FILE:kernel_cost>
  UBEP=$<TARGET_FILE:ubep>)

# The kernel's source on a processor. It needs nothing of CUDA.
add_library(ub_warps STATIC kernel.c warps.c)
target_link_libraries(ub_warps PUBLIC ub_engine ub_fiber)

if(UBEP_HAVE_CUDA)
  add_subdirectory(driver)
  add_subdirectory(nccl)
  if(UBEP_HAVE_CMOCKA)
    add_subdirectory(setup)
  endif()
  include(compiled.cmake)
endif()

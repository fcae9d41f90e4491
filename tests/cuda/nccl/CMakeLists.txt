# NCCL's double, and the example that needs NCCL. Both use NVIDIA's header where there is one.
find_path(UBEP_NCCL_INCLUDE_DIR nccl.h HINTS ${UBEP_CUDA_INCLUDE_DIR})
set(headers ${CMAKE_CURRENT_SOURCE_DIR}/include)
if(UBEP_NCCL_INCLUDE_DIR)
  set(headers ${UBEP_NCCL_INCLUDE_DIR})
endif()

add_library(nccl_double SHARED double.c)
target_include_directories(nccl_double SYSTEM PUBLIC ${headers})
target_link_libraries(nccl_double PUBLIC cuda_double)
set_target_properties(nccl_double PROPERTIES OUTPUT_NAME nccl SOVERSION 2)

set(example ${PROJECT_SOURCE_DIR}/examples/nccl/over_nccl.c)
add_executable(over_nccl_on_doubles ${example} runtime.c)
target_link_libraries(over_nccl_on_doubles PRIVATE ubep_shared nccl_double)

# Linked as a user would link it. It needs GPUs, so no test runs it.
find_library(UBEP_NCCL_LIBRARY nccl HINTS ${UBEP_CUDA_BIN_DIR}/../lib64)
find_library(UBEP_CUDART_LIBRARY cudart HINTS ${UBEP_CUDA_BIN_DIR}/../lib64)
if(UBEP_NCCL_INCLUDE_DIR AND UBEP_NCCL_LIBRARY AND UBEP_CUDART_LIBRARY)
  add_executable(over_nccl ${example})
  target_include_directories(over_nccl SYSTEM PRIVATE ${headers} ${UBEP_CUDA_INCLUDE_DIR})
  target_link_libraries(over_nccl PRIVATE ubep_shared ${UBEP_NCCL_LIBRARY} ${UBEP_CUDART_LIBRARY})
endif()

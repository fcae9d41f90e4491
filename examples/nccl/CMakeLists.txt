cmake_minimum_required(VERSION 3.18)
project(ubep_nccl_example C)

find_package(ubep 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)

add_executable(over_nccl over_nccl.c)
target_include_directories(over_nccl PRIVATE ${NCCL_INCLUDE_DIR})
target_link_libraries(over_nccl PRIVATE ubep::ubep CUDA::cudart ${NCCL_LIBRARY})

# The checks of the compiler's output. The toolkit's own cuobjdump and nvdisasm serve, if it has any.
set(image ${PROJECT_BINARY_DIR}/backends/cuda/kernel.fatbin)
if(UBEP_CUDA_IMAGE)
  set(image ${UBEP_CUDA_IMAGE})
endif()
list(JOIN UBEP_CUDA_ARCHITECTURES "," architectures)
ubep_pytest(cuda_compiled check_compiled.py UBEP_CUDA_IMAGE=${image} UBEP_NVCC=${UBEP_NVCC}
  UBEP_CUDA_ARCHITECTURES=${architectures} UBEP_LIBRARY=$<TARGET_FILE:ubep_shared>)
if(PYTEST)
  set_tests_properties(cuda_compiled PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in "
    ENVIRONMENT_MODIFICATION PATH=path_list_append:${UBEP_CUDA_BIN_DIR})
endif()

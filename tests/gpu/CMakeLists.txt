# The programs of scripts/gpu-check. They need no library but the driver.
add_library(gpu_cases STATIC cases.c)
target_link_libraries(gpu_cases PUBLIC ub_verify ub_cuda_team)
foreach(name graphs list processes)
  add_executable(gpu_${name} ${name}.c)
  target_link_libraries(gpu_${name} PRIVATE gpu_cases ub_checkup)
endforeach()

# gpu_on_double(NAME SETTINGS PROGRAM ARGUMENTS...)
function(gpu_on_double name settings)
  add_test(NAME gpu_${name} COMMAND ${ARGN} small)
  set_tests_properties(gpu_${name} PROPERTIES TIMEOUT 600)
  ubep_on_double(gpu_${name} ${settings})
endfunction()

gpu_on_double(graphs_loopback gpus=1 gpu_graphs loopback 3)
gpu_on_double(graphs_processes gpus=2 gpu_graphs processes 2)
foreach(sharing fabric fd ipc)
  gpu_on_double(processes_${sharing} gpus=2,fabric=works gpu_processes ${sharing} 2)
  gpu_on_double(processes_${sharing}_one_gpu gpus=1,fabric=works gpu_processes ${sharing} 2)
endforeach()

ubep_pytest(gpu_check test_gpu_check.py UBEP_BUILD=${PROJECT_BINARY_DIR})
ubep_on_double(gpu_check)

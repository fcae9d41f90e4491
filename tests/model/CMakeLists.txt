find_program(PYTEST NAMES pytest-3 pytest)
find_program(SPIN spin)
if(NOT PYTEST OR NOT SPIN)
  message(STATUS "ubep: LEFT OUT: the model of window reuse (install spin and python3-pytest)")
else()
  add_test(NAME model_reuse
    COMMAND ${PYTEST} -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/test_reuse.py)
  set_tests_properties(model_reuse PROPERTIES TIMEOUT 900
    ENVIRONMENT "SPIN=${SPIN};PYTHONDONTWRITEBYTECODE=1")
endif()

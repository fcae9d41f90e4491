# Debian's own comes first: a pytest from another Python may lack NumPy.
find_program(PYTEST NAMES pytest-3 pytest)
if(NOT PYTEST)
  message(STATUS "ubep: LEFT OUT: the tests of the tool (install python3-pytest and python3-numpy)")
elseif(TARGET ubep)
  file(GLOB files CONFIGURE_DEPENDS test_*.py)
  foreach(file ${files})
    get_filename_component(name ${file} NAME_WE)
    string(REPLACE test_ cli_ name ${name})
    add_test(NAME ${name} COMMAND ${PYTEST} -q -rs -p no:cacheprovider ${file})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900
      ENVIRONMENT "UBEP=$<TARGET_FILE:ubep>;PYTHONDONTWRITEBYTECODE=1")
  endforeach()
endif()

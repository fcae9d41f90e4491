# The package is laid out in python/ of the build tree, with links to its sources, so that
# PYTHONPATH=build/python uses it with no wheel. A wheel gets its sources from pyproject.toml.
set(UBEP_PACKAGE_DIR ${CMAKE_CURRENT_BINARY_DIR}/ubep)

function(ubep_link_package)
  file(MAKE_DIRECTORY ${UBEP_PACKAGE_DIR}/bin ${UBEP_PACKAGE_DIR}/lib)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ubep ubep/*)
  list(FILTER sources EXCLUDE REGEX "^(__pycache__|\\..*)$")
  foreach(name ${sources})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ubep/${name} ${UBEP_PACKAGE_DIR}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/ubep ${UBEP_PACKAGE_DIR}/bin/ubep SYMBOLIC)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libubep.so ${UBEP_PACKAGE_DIR}/lib/libubep.so SYMBOLIC)
endfunction()

# pip shows a build's output only with -v, so this goes to the terminal too, if there is one.
function(ubep_tell_installer left_out)
  list(JOIN left_out "\n  " lines)
  set(text "\nubep is being installed without:\n  ${lines}\n'ubep doctor' says this again.\n")
  message(NOTICE "${text}")
  execute_process(COMMAND sh -c "printf '%s' \"$0\" >/dev/tty" "${text}" ERROR_QUIET)
endfunction()

# What ubep.build reads: the version, and then a line for each part that was left out.
get_property(left_out GLOBAL PROPERTY UBEP_LEFT_OUT)
string(JOIN "\n" record "ubep-build 1" ${PROJECT_VERSION} ${left_out})
file(CONFIGURE OUTPUT ${UBEP_PACKAGE_DIR}/build.txt CONTENT "${record}\n" @ONLY)

if(SKBUILD)
  install(FILES ${UBEP_PACKAGE_DIR}/build.txt DESTINATION .)
  # A wheel has no links, and would hold three copies of the library.
  set_property(TARGET ubep_shared PROPERTY VERSION)
  set_property(TARGET ubep_shared PROPERTY SOVERSION)
  if(left_out)
    ubep_tell_installer("${left_out}")
  endif()
else()
  ubep_link_package()
endif()

add_custom_target(python_package)
add_dependencies(python_package ubep_shared)
if(TARGET ubep)
  add_dependencies(python_package ubep)
endif()

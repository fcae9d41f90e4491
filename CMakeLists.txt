cmake_minimum_required(VERSION 3.22)
project(ubep VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(UBEP_WERROR "Treat warnings as errors" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
# No fused multiply-add: sums must have the same bits on every instruction set.
set(flags -Wall -Wextra -Wshadow -Wvla -ffp-contract=off -ffunction-sections
  $<$<BOOL:${UBEP_WERROR}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")

include(CTest)
include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Testing.cmake)

foreach(part support simmodel backends api traces experiments report cli)
  add_subdirectory(${part})
endforeach()
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()

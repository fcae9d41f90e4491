cmake_minimum_required(VERSION 3.16)
project(ubep_example C)

find_package(ubep 0.1 REQUIRED)
add_executable(two_ranks two_ranks.c)
target_link_libraries(two_ranks PRIVATE ubep::ubep)

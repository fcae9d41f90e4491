foreach(part support scheduler backends simmodel traces experiments cli)
  add_subdirectory(${part})
endforeach()

foreach(part support scheduler backends api simmodel traces experiments cli)
  add_subdirectory(${part})
endforeach()

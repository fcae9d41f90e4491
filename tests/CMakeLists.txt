foreach(part support scheduler backends api simmodel traces experiments cli model planted)
  add_subdirectory(${part})
endforeach()

foreach(part support scheduler backends api simmodel traces experiments cli model)
  add_subdirectory(${part})
endforeach()

foreach(part support scheduler cuda backends api simmodel traces experiments cli model planted)
  add_subdirectory(${part})
endforeach()

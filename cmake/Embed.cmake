# Sets `variable` to a file's bytes as the inside of a C string, so that the tool needs no data folder.
function(ubep_embed variable path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${hex}")
  set(${variable} "${escaped}" PARENT_SCOPE)
endfunction()

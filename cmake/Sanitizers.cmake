# Builds everything under the sanitizers that UBEP_SANITIZE lists. The first report ends a process.
set(UBEP_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them: address,undefined or thread")
if(NOT UBEP_SANITIZE)
  return()
endif()

set(flags -fsanitize=${UBEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
add_link_options(-fsanitize=${UBEP_SANITIZE})
add_compile_definitions(UB_SANITIZED)

if(UBEP_SANITIZE MATCHES thread)
  add_compile_definitions(UB_THREAD_SANITIZER)
  # GCC warns that the sanitizer ignores fences; backends/host/order_tsan.c makes up for that.
  add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-Wno-tsan>)
endif()

set(builtin_entries "")
foreach(name deepseek-v3 deepseek-r1 deepseek-v3.2 glm-4.7 gpt-oss-120b granite-3.1-1b-a400m kimi-k2
    kimi-linear-48b mixtral-8x7b olmoe-1b-7b qwen3-30b-a3b qwen3-235b-a22b)
  ubep_embed(escaped ${CMAKE_CURRENT_SOURCE_DIR}/builtin/${name}.json)
  string(APPEND builtin_entries "    {\"${name}\", \"${escaped}\"},\n")
endforeach()
configure_file(builtin.c.in builtin.c @ONLY)

ubep_folder(ub_model USES ub_io ub_support m)
target_sources(ub_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin.c)

target_sources(ub_traces PRIVATE
  calls.c cell.c choose.c column.c counts.c fields.c gather.c join.c kind.c lists.c names.c order.c
  picks.c reply.c reshape.c source.c spread.c text.c)
if(UBEP_HAVE_YAJL)
  target_sources(ub_traces PRIVATE json.c)
else()
  target_sources(ub_traces PRIVATE json_absent.c)
endif()
if(UBEP_HAVE_CSV)
  target_sources(ub_traces PRIVATE csv.c headless.c layout.c rows.c)
else()
  target_sources(ub_traces PRIVATE csv_absent.c)
endif()

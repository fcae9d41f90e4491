/* Stands in for json.c in a build without yajl. */
#include "traces/text/source.h"

bool ub_gather_json(ub_gather *g, ub_source *source)
{
    (void)source;
    return ub_bad_input(g->error,
                        "this build cannot read JSON traces; install libyajl-dev and build again");
}

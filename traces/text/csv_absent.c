/* Stands in for csv.c in a build without libcsv. */
#include "traces/text/source.h"

bool ub_gather_csv(ub_gather *g, ub_source *source, ub_notes *notes)
{
    (void)source;
    (void)notes;
    return ub_bad_input(g->error,
                        "this build cannot read CSV traces; install libcsv-dev and build again");
}

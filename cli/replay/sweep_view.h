/* A sweep's protocols of one layout, which alone may be compared, and their charts. */
#ifndef UB_CLI_REPLAY_SWEEP_VIEW_H
#define UB_CLI_REPLAY_SWEEP_VIEW_H

#include <string.h>

#include "experiments/replay/combinations.h"
#include "report/document.h"

/* `auto` may choose its layout anew in each combination, so not every replay has every protocol. */
typedef struct {
    const ub_combinations *all;
    int layout;
    const char *in_layout; /* " by expert" or " by rank"; "" where there is no other */
    const char *protocols[UB_MAX_PROTOCOLS + 1];
    int protocol_count;
} ub_sweep_view;

/* NULL unless the combination has finished that one of the view's protocols. */
static inline const ub_protocol_result *ub_view_result(const ub_sweep_view *view,
                                                       const ub_combination *item, int protocol)
{
    for (int i = 0; item->replay && i < item->replay->protocol_count; i++) {
        const ub_protocol_result *result = item->replay->protocols + i;
        if (result->verified && ub_layout_of(result) == view->layout &&
            strcmp(result->name, view->protocols[protocol]) == 0)
            return result;
    }
    return NULL;
}

void ub_draw_sweep(ub_document *doc, const ub_sweep_view *view);

#endif

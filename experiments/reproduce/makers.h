/* One function for each figure. The published numbers in them are those of arXiv 2607.06202. */
#ifndef UB_EXPERIMENTS_REPRODUCE_MAKERS_H
#define UB_EXPERIMENTS_REPRODUCE_MAKERS_H

#include "experiments/reproduce/study.h"

/* Gives the figure its setting, panels and claims. A failure is left in the study. */
typedef void ub_figure_maker(ub_study *study, ub_figure *figure);

ub_figure_maker ub_make_table4, ub_make_beyond;                           /* dispatch_times.c */
ub_figure_maker ub_make_fig7, ub_make_fig8, ub_make_fig12, ub_make_fig13; /* gains.c */
ub_figure_maker ub_make_fig3b, ub_make_fig9, ub_make_fig10;               /* mechanisms.c */
ub_figure_maker ub_make_fig11;                                            /* decoding.c */
ub_figure_maker ub_make_fig14, ub_make_split;                             /* count_lanes.c */

#endif

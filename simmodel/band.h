/* The error to expect of a simulated time (docs/results/accuracy.md#error-bands).
 *
 * A call's *distance* is how far it lies from the nearest call that the system was fitted to. Its
 * *band* comes from the errors of the held-out measurements that lie about as far from theirs. */
#ifndef UB_SIMMODEL_BAND_H
#define UB_SIMMODEL_BAND_H

#include <stdbool.h>

#define UB_BAND_COVERAGE 0.85 /* the share of those errors that a band holds */

enum { UB_MOST_COMPARED = 512, UB_MOST_HELD_OUT = 2 * UB_MOST_COMPARED };

typedef struct {
    char protocol[16], dtype[8];
    bool is_combine;
    bool is_skewed; /* its routing is neither uniform nor balanced */
    int ranks, tokens, hidden, topk, experts;
} ub_call_shape;

/* The measured calls that a calibration compared with simulated ones. */
typedef struct {
    ub_call_shape call;
    bool is_held_out;
    double error; /* simulated / measured - 1 */
} ub_comparison;

typedef struct {
    int count;
    ub_comparison items[UB_MOST_COMPARED];
} ub_comparisons;

typedef struct {
    double distance, miss;
    ub_call_shape call;
} ub_held_out;

/* What the bands of one system rest on. Starts zeroed. */
typedef struct {
    ub_comparisons basis; /* of the system whose costs it has: itself, unless they are borrowed */
    bool is_borrowed;
    int count;
    ub_held_out held_out[UB_MOST_HELD_OUT]; /* of any system */
} ub_evidence;

/* Adds the held-out ones of `compared`, with their distances from the fitted ones of `basis`, which
 * is another list if the costs were borrowed. */
void ub_evidence_add(ub_evidence *evidence, const ub_comparisons *compared,
                     const ub_comparisons *basis);

typedef struct {
    double width;    /* as a share of the simulated time, either way; NAN with no measurement */
    double distance; /* in doublings */
    bool is_beyond;  /* no held-out call lies as far out, so the width was stretched */
} ub_band;

/* A held-out measurement of this very call is left out, on any system, so that it can judge its
 * band. */
ub_band ub_band_of(const ub_evidence *evidence, const ub_call_shape *call);

/* How far the measurement is from the simulated time, as a share of the latter. */
double ub_miss_of(double error);

#endif

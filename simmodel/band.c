#include "simmodel/band.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What is no number counts as so many doublings. */
static const double other_dtype = 1, other_routing = 1, other_protocol = 2, other_system = 2;

/* A band rests on at least so many held-out calls. */
enum { LIKE_CALLS = 24 };

static double doublings(int a, int b)
{
    return log2((double)a / b);
}

static double distance_between(const ub_call_shape *a, const ub_call_shape *b)
{
    const double steps[] = {
        doublings(a->ranks, b->ranks),
        doublings(a->tokens, b->tokens),
        doublings(a->hidden, b->hidden),
        doublings(a->topk, b->topk),
        doublings(a->experts, b->experts),
        strcmp(a->dtype, b->dtype) != 0 ? other_dtype : 0,
        a->is_skewed != b->is_skewed ? other_routing : 0,
        strcmp(a->protocol, b->protocol) != 0 ? other_protocol : 0,
    };
    double distance = a->is_combine == b->is_combine ? 0 : INFINITY;
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
        distance = hypot(distance, steps[i]);
    return distance;
}

/* Infinite if no call of its kind was fitted. */
static double distance_of(const ub_call_shape *call, const ub_comparisons *basis, bool is_borrowed)
{
    double nearest = INFINITY;
    for (const ub_comparison *each = basis->items; each < basis->items + basis->count; each++)
        if (!each->is_held_out)
            nearest = fmin(nearest, distance_between(call, &each->call));
    return hypot(nearest, is_borrowed ? other_system : 0);
}

double ub_miss_of(double error)
{
    return fabs(1 / (1 + error) - 1);
}

static bool has_call(const ub_held_out *held_out, int count, const ub_call_shape *call)
{
    for (int i = 0; i < count; i++)
        if (distance_between(&held_out[i].call, call) == 0)
            return true;
    return false;
}

void ub_evidence_add(ub_evidence *evidence, const ub_comparisons *compared,
                     const ub_comparisons *basis)
{
    int earlier = evidence->count; /* two systems may have been judged by the same rows */
    for (int i = 0; i < compared->count && evidence->count < UB_MOST_HELD_OUT; i++) {
        const ub_comparison *each = compared->items + i;
        double distance =
            each->is_held_out ? distance_of(&each->call, basis, basis != compared) : NAN;
        if (isfinite(distance) && !has_call(evidence->held_out, earlier, &each->call))
            evidence->held_out[evidence->count++] =
                (ub_held_out){distance, ub_miss_of(each->error), each->call};
    }
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The smallest value that so many do not exceed; 0 if there are none. It sorts them. */
static double smallest_above(double *values, int count, int rank)
{
    qsort(values, (size_t)count, sizeof *values, by_value);
    return count ? values[(rank < count ? rank : count) - 1] : 0;
}

static double covering(double *misses, int count)
{
    return smallest_above(misses, count, (int)ceil(UB_BAND_COVERAGE * count));
}

static bool may_judge(const ub_held_out *held_out, const ub_call_shape *call)
{
    return distance_between(&held_out->call, call) > 0;
}

/* No call is expected to do better than the system's own did, wherever those lie. */
static double least_width(const ub_evidence *evidence, const ub_call_shape *call)
{
    double misses[UB_MOST_COMPARED];
    int count = 0;
    for (int i = 0; i < evidence->basis.count; i++) {
        const ub_comparison *each = evidence->basis.items + i;
        if (!each->is_held_out || distance_between(&each->call, call) > 0)
            misses[count++] = ub_miss_of(each->error);
    }
    return covering(misses, count);
}

ub_band ub_band_of(const ub_evidence *evidence, const ub_call_shape *call)
{
    double distance = distance_of(call, &evidence->basis, evidence->is_borrowed);
    const ub_held_out *first = evidence->held_out, *end = first + evidence->count;
    double values[UB_MOST_HELD_OUT], farthest = 0;
    int count = 0;
    for (const ub_held_out *each = first; each < end; each++) {
        farthest = fmax(farthest, each->distance);
        if (may_judge(each, call))
            values[count++] = fabs(each->distance - distance);
    }
    if (!isfinite(distance) || count == 0)
        return (ub_band){NAN, NAN, false};

    double reach = smallest_above(values, count, LIKE_CALLS);
    count = 0;
    for (const ub_held_out *each = first; each < end; each++)
        if (may_judge(each, call) && fabs(each->distance - distance) <= reach)
            values[count++] = each->miss;
    double width = fmax(covering(values, count), least_width(evidence, call));
    bool is_beyond = distance > farthest;
    return (ub_band){is_beyond ? width * fmax(distance, 1) / fmax(farthest, 1) : width, distance,
                     is_beyond};
}

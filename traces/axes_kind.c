/* Tells ids from load counts, and both from masks and placements, by an array's rows. */
#include <string.h>

#include "traces/axes.h"

enum {
    USUAL_TOPK = 16,     /* no public model takes more */
    USUAL_EXPERTS = 512, /* and few have more */
    MIN_COUNTED_EXPERTS = 4,
    SURE_COMPARISONS = 7, /* fewer rows of ids may have equal sums by chance */
    SAMPLED_ROWS = 4096,
};

typedef struct {
    uint64_t width, rows;
    double least, most;
    uint64_t sampled, repeating, covering; /* rows that are not blank; see sample_row */
} profile;

/* The rows of one step: row r of group g starts at g * group_stride + r * row_stride. */
typedef struct {
    uint64_t groups, group_stride, rows, row_stride, width, value_stride;
} grouping;

typedef struct {
    uint64_t comparisons; /* 0 unless all agree */
    bool rows_differ;
} balance;

/* Every layer counts the same tokens, so a step's rows of load counts differ and have one sum. */
static balance compare_sums(const ub_array *array, grouping by)
{
    balance found = {0};
    for (uint64_t group = 0; group < by.groups; group++) {
        double first_sum = 0, first_squares = 0;
        for (uint64_t row = 0; row < by.rows; row++) {
            uint64_t start = group * by.group_stride + row * by.row_stride;
            double sum = 0, squares = 0;
            for (uint64_t i = 0; i < by.width; i++) {
                double value = ub_array_at(array, start + i * by.value_stride);
                sum += value;
                squares += value * value;
            }
            if (sum != 0 && first_sum != 0 && sum != first_sum)
                return (balance){0};
            if (sum != 0 && first_sum != 0) {
                found.comparisons++;
                found.rows_differ |= squares != first_squares;
            } else if (sum != 0) {
                first_sum = sum;
                first_squares = squares;
            }
        }
    }
    return found;
}

/* Ids seldom repeat in a row. A row of a placement covers all experts, with few to spare. */
static void sample_row(const ub_array *array, uint64_t row, profile *p)
{
    uint8_t seen[UB_WORKLOAD_MAX_EXPERTS / 8];
    bool are_ids = p->most < UB_WORKLOAD_MAX_EXPERTS;
    memset(seen, 0, are_ids ? (size_t)p->most / 8 + 1 : 0);
    uint64_t named = 0, distinct = 0;
    bool blank = true;
    for (uint64_t i = 0; are_ids && i < p->width; i++) {
        double value = ub_array_at(array, row * p->width + i);
        if (value < 0)
            continue;
        int id = (int)value;
        named++;
        distinct += !(seen[id / 8] >> id % 8 & 1);
        seen[id / 8] |= 1 << id % 8;
        blank &= id == 0;
    }
    p->sampled += !blank;
    p->repeating += !blank && distinct < named;
    p->covering += !blank && (double)distinct == p->most + 1 && 2 * distinct >= named;
}

static profile profile_of(const ub_array *array)
{
    profile p = {.width = array->shape[array->axes - 1]};
    p.rows = array->count / p.width;
    for (uint64_t i = 0; i < array->count; i++) {
        double value = ub_array_at(array, i);
        p.least = value < p.least ? value : p.least;
        p.most = value > p.most ? value : p.most;
    }
    for (uint64_t row = 0; row < p.rows; row += p.rows / SAMPLED_ROWS | 1)
        sample_row(array, row, &p);
    return p;
}

/* The usual order of counts, then the one with the layers and their neighbour swapped. */
static balance balance_of(const ub_array *array, bool swapped)
{
    uint64_t width = array->shape[array->axes - 1], rows = array->shape[array->axes - 2];
    uint64_t groups = array->count / width / rows;
    if (!swapped)
        return compare_sums(array, (grouping){groups, rows * width, rows, width, width, 1});
    if (array->axes == 2)
        return compare_sums(array, (grouping){1, 0, width, 1, rows, width});
    return compare_sums(array, (grouping){rows, width, groups, rows * width, width, 1});
}

static bool is_sure(balance found)
{
    return found.comparisons >= SURE_COMPARISONS && found.rows_differ;
}

static bool take_counts(ub_axes *axes, const ub_array *array, const ub_trace_hints *hints,
                        ub_error *error)
{
    uint64_t rows = array->shape[array->axes - 2], experts = (uint64_t)hints->experts;
    bool swapped = !balance_of(array, false).comparisons && is_sure(balance_of(array, true));
    if (array->axes == 2)
        swapped |= rows == experts && array->shape[1] != experts;
    else
        swapped |= rows > UB_WORKLOAD_MAX_LAYERS || ub_axes_match_model(array, hints->layers) == 0;
    if (array->axes > 3 || (!swapped && rows > UB_WORKLOAD_MAX_LAYERS))
        return ub_bad_input(error,
                            "shape %s seems to have a column per expert, but load counts are "
                            "[layers][experts] or [steps][layers][experts]; name the axes, as in "
                            "--axes %s",
                            array->shape_text,
                            array->axes > 3 ? "step,rank,layer,expert" : "step,expert");
    static const ub_axes forms[2][2] = {
        {{2, {UB_AXIS_LAYER, UB_AXIS_EXPERT}, "by its content"},
         {2, {UB_AXIS_EXPERT, UB_AXIS_LAYER}, "by its content"}},
        {{3, {UB_AXIS_STEP, UB_AXIS_LAYER, UB_AXIS_EXPERT}, "by its content"},
         {3, {UB_AXIS_LAYER, UB_AXIS_STEP, UB_AXIS_EXPERT}, "by its content"}},
    };
    *axes = forms[array->axes - 2][swapped];
    return true;
}

typedef enum { IDS, COUNTS, EITHER } kind;

static kind kind_of(const ub_array *array, const profile *p, const ub_trace_hints *hints)
{
    if (p->width > UB_WORKLOAD_MAX_TOPK)
        return COUNTS;
    if (p->least < 0 || p->width < MIN_COUNTED_EXPERTS)
        return IDS;
    balance found = balance_of(array, false);
    bool fits_ids = hints->experts ? p->most < hints->experts : p->most < USUAL_EXPERTS;
    if (p->width == (uint64_t)hints->topk && hints->experts && fits_ids)
        return IDS;
    if (is_sure(found) || (is_sure(balance_of(array, true)) && !fits_ids))
        return COUNTS;
    bool mostly_repeats = 2 * p->repeating > p->sampled;
    if (p->width == (uint64_t)hints->experts && p->width != (uint64_t)hints->topk &&
        (!fits_ids || mostly_repeats))
        return COUNTS;
    if (p->width == (uint64_t)hints->topk)
        return IDS;
    if (p->width > USUAL_TOPK && (found.rows_differ || mostly_repeats))
        return COUNTS;
    bool small_table = array->axes == 2 && p->rows <= UB_WORKLOAD_MAX_LAYERS;
    bool balanced = found.comparisons > 1 && (found.rows_differ || mostly_repeats);
    return balanced || (small_table && (p->width > USUAL_TOPK || !fits_ids)) ? EITHER : IDS;
}

static bool check_form(const ub_array *array, const profile *p, ub_error *error)
{
    if (array->kind == 'b' || (p->least == 0 && p->most == 1 && p->width > 2))
        return ub_bad_input(error,
                            "shape %s holds only 0 and 1, so it is a mask or a placement, not a "
                            "trace; a placement goes to --placement, and a mask becomes ids with "
                            "numpy.argsort",
                            array->shape_text);
    if (p->width > USUAL_TOPK && p->sampled > 0 && p->covering == p->sampled)
        return ub_bad_input(error,
                            "every row of shape %s names all experts from 0 to %.0f, so it is a "
                            "placement or a full ranking, not a trace; a placement goes to "
                            "--placement",
                            array->shape_text, p->most);
    return true;
}

/* One layer's vector counts its experts, unless it holds a top-1 id for each of many tokens. */
static bool counts_one_layer(const ub_array *array, const ub_trace_hints *hints)
{
    if (array->axes != 1 || hints->layers != 1)
        return false;
    return hints->experts ? array->count == (uint64_t)hints->experts
                          : array->count <= UB_WORKLOAD_MAX_LAYERS && hints->topk != 1;
}

bool ub_axes_infer(ub_axes *axes, const ub_array *array, const ub_trace_hints *hints,
                   ub_error *error)
{
    if (counts_one_layer(array, hints)) {
        *axes = (ub_axes){1, {UB_AXIS_EXPERT}, "by its shape"};
        return true;
    }
    if (array->axes < 2 || array->axes > 4)
        return ub_bad_input(error,
                            "cannot tell what an array of shape %s holds; name its axes with "
                            "--axes, from step, rank, token, layer, topk and expert",
                            array->shape_text);
    profile p = profile_of(array);
    if (!check_form(array, &p, error))
        return false;
    kind found = kind_of(array, &p, hints);
    if (found == EITHER)
        return ub_bad_input(error,
                            "shape %s could hold expert ids or load counts; give --model, or name "
                            "the axes, as in --axes %s",
                            array->shape_text,
                            array->axes == 2 ? "token,topk or --axes layer,expert"
                                             : "token,layer,topk or --axes step,layer,expert");
    if (found == COUNTS)
        return take_counts(axes, array, hints, error);
    if (array->axes > 2)
        return ub_axes_infer_layers(axes, array, hints, error);
    *axes = (ub_axes){2, {UB_AXIS_TOKEN, UB_AXIS_TOPK}, "by its shape"};
    return true;
}

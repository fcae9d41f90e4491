#include "experiments/plan/queue.h"

#include <math.h>

/* In standard deviations of the number of busy places. So far out, nothing counts. */
static const double far = 9;

/* The chance of finding all places taken, when `busy` are on average. */
static double erlang_c(double places, double busy)
{
    if (places > busy + far * (sqrt(busy) + 1))
        return 0;
    double blocked = 1, first = fmax(0, floor(busy - far * sqrt(busy)));
    for (long long more = 1; more <= (long long)(places - first); more++)
        blocked = busy * blocked / (first + (double)more + busy * blocked);
    return blocked / (1 - busy / places * (1 - blocked));
}

/* Half the wait of M/M/c, with the correction of Cosmetatos (INFOR 13, 1975). That grows without
 * bound under a light load, where the whole of M/M/c's wait is the most. */
ub_queueing ub_queueing_of(double requests_per_s, double places, double held_ms)
{
    double busy = requests_per_s * held_ms / 1e3, use = busy / places;
    if (use >= 1)
        return (ub_queueing){1, INFINITY};
    double correction = (1 - use) * (places - 1) * (sqrt(4 + 5 * places) - 2) / (16 * busy);
    return (ub_queueing){erlang_c(places, busy),
                         fmin(1 + correction, 2) / 2 * held_ms / (places - busy)};
}

/* A spell of work ends only when nothing arrives during a request's time. */
double ub_working_share(double requests_per_s, double held_ms)
{
    double arrivals = requests_per_s * held_ms / 1e3;
    return arrivals / (arrivals + exp(-arrivals));
}

static double share_beyond(ub_queueing queueing, ub_passing passing, double ms)
{
    double mean = queueing.mean_ms, pass_ms = passing.pass_ms, within = fmin(ms, pass_ms);
    double if_idle = queueing.share * exp(-ms / mean);
    if (pass_ms == 0)
        return if_idle;
    double if_working =
        1 - within / pass_ms +
        queueing.share * mean / pass_ms * (exp((within - ms) / mean) - exp(-ms / mean));
    return passing.share * if_working + (1 - passing.share) * if_idle;
}

double ub_wait_p99_ms(ub_queueing queueing, ub_passing passing)
{
    double low = 0, high = passing.pass_ms + log(100) * queueing.mean_ms;
    for (int halving = 0; halving < 24 && isfinite(high); halving++) {
        double middle = (low + high) / 2;
        *(share_beyond(queueing, passing, middle) > 0.01 ? &low : &high) = middle;
    }
    return isfinite(high) ? low : INFINITY;
}

/* Requests that arrive at random (Poisson), wait in one line, and hold one of several places for a
 * fixed time: the M/D/c queue. */
#ifndef UB_EXPERIMENTS_PLAN_QUEUE_H
#define UB_EXPERIMENTS_PLAN_QUEUE_H

/* The wait is 0 but for a share of the requests, whose waits are taken to be exponential. */
typedef struct {
    double share, mean_ms; /* the second is of those who wait; infinite if the line only grows */
} ub_queueing;

ub_queueing ub_queueing_of(double requests_per_s, double places, double held_ms);

/* So large a share of requests finds a pass under way, and waits for the rest of it as well. */
typedef struct {
    double share, pass_ms;
} ub_passing;

/* Of its time, for one group that takes requests at this rate. */
double ub_working_share(double requests_per_s, double held_ms);

static inline double ub_mean_wait_ms(ub_queueing queueing, ub_passing passing)
{
    return queueing.share * queueing.mean_ms + passing.share * passing.pass_ms / 2;
}

double ub_wait_p99_ms(ub_queueing queueing, ub_passing passing);

#endif

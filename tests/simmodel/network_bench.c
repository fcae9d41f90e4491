/* Times a network model alone: every lane keeps two rows in flight to random ranks, and the caller
 * looks for arrivals every 20 ps, so that most calls find nothing.
 *
 *     network_bench SYSTEM RANKS ROWS_PER_LANE port|flow
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "simmodel/network.h"
#include "tests/simmodel/random.h"

enum { ROW_BYTES = 7680, IN_FLIGHT = 2, LOOK_EVERY_PS = 20, MOST_GAP_PS = 240000 };

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void send_row(ub_network *network, int64_t now_ps, int from, int ranks, uint64_t *seed)
{
    int to = (from + 1 + random_below(seed, ranks - 1)) % ranks;
    if (!ub_network_send(network, &(ub_message){now_ps + random_below(seed, MOST_GAP_PS), from, to,
                                                ROW_BYTES, (uint32_t)from, 0}))
        abort();
}

static void run(ub_network *network, int ranks, int lanes, int rows_per_lane)
{
    long rows = (long)ranks * lanes * rows_per_lane, sent = 0, arrived = 0, calls = 0;
    uint64_t seed = 1;
    int64_t now_ps = 0, arrival_ps = 0;
    double start_s = seconds();
    for (; sent < rows && sent < (long)ranks * lanes * IN_FLIGHT; sent++)
        send_row(network, 0, (int)(sent % ranks), ranks, &seed);
    for (uint32_t from; arrived < rows; calls++) {
        if (!ub_network_advance(network, now_ps, &arrival_ps, &from)) {
            now_ps += LOOK_EVERY_PS;
            continue;
        }
        arrived++;
        if (sent++ < rows)
            send_row(network, arrival_ps, (int)from, ranks, &seed);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("%ld transfers, %ld calls to advance: %.3f s, %ld MiB; simulated %.6f us\n", rows, calls,
           seconds() - start_s, usage.ru_maxrss / 1024, (double)arrival_ps / 1e6);
}

int main(int argc, char **argv)
{
    int ranks = argc == 5 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (ranks < 2) {
        fputs("usage: network_bench SYSTEM RANKS ROWS_PER_LANE port|flow\n", stderr);
        return UB_BAD_INPUT;
    }
    ub_network_model model = strcmp(argv[4], "flow") == 0 ? UB_NETWORK_FLOW : UB_NETWORK_PORT;
    ub_error error;
    ub_system system;
    double start_s = seconds();
    ub_fabric *fabric = ub_system_load(&system, argv[1], NULL, 0, &error)
                            ? ub_fabric_create(&system, ranks, &error)
                            : NULL;
    double fabric_s = seconds() - start_s;
    ub_network *network = fabric ? ub_network_create(fabric, model, &error) : NULL;
    if (!network) {
        fprintf(stderr, "%s\n", error.text);
        return error.status;
    }
    printf("fabric: %.3f s\n", fabric_s);
    run(network, ranks, system.lanes, (int)strtol(argv[3], NULL, 10));
    ub_network_destroy(network);
    ub_fabric_destroy(fabric);
    return UB_OK;
}

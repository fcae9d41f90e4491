#include "simmodel/engine.h"

#include <algorithm>
#include <cerrno>
#include <cfloat>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <unordered_map>
#include <vector>

#include <simgrid/s4u/Comm.hpp>
#include <simgrid/s4u/Engine.hpp>
#include <simgrid/s4u/Host.hpp>
#include <simgrid/s4u/Link.hpp>

extern "C" {
#include "simmodel/platform.h"
}

namespace s4u = simgrid::s4u;

namespace
{

struct Communication {
    s4u::CommPtr handle;
    uint32_t subject;
};

struct World {
    s4u::Engine engine{"ubep"};
    std::vector<s4u::Host *> hosts;
    std::vector<s4u::Link *> links;
    std::unordered_map<const s4u::Link *, uint16_t> link_indices;
    std::unordered_map<const s4u::Activity *, Communication> under_way;
    std::vector<const s4u::Activity *> ended;
};

// Never deleted: SimGrid complains of communications destroyed before they end.
World *world;

// SimGrid's own handlers would blame any fault on its actors' stacks, and print on Ctrl-C.
void create_world_keeping_signal_handlers()
{
    struct sigaction on_interrupt, on_fault;
    sigaction(SIGINT, nullptr, &on_interrupt);
    sigaction(SIGSEGV, nullptr, &on_fault);
    world = new World;
    sigaction(SIGINT, &on_interrupt, nullptr);
    sigaction(SIGSEGV, &on_fault, nullptr);
}

void load(const char *path, int ranks)
{
    xbt_log_control_set("root.thresh:error");
    create_world_keeping_signal_handlers();
    world->engine.load_platform(path);
    world->engine.seal_platform();
    for (int rank = 0; rank < ranks; rank++)
        world->hosts.push_back(world->engine.host_by_name(UB_HOST_PREFIX + std::to_string(rank)));
    for (s4u::Link *link : world->engine.get_all_links()) {
        if (!link->get_property(UB_NOMINAL_RATE_PROPERTY)) // SimGrid's loopback
            continue;
        world->link_indices[link] = static_cast<uint16_t>(world->links.size());
        world->links.push_back(link);
    }
    s4u::Comm::on_completion_cb([](const auto &comm) { world->ended.push_back(&comm); });
}

} // namespace

bool ub_engine_start_from_file(const char *path, int ranks, ub_error *error)
{
    if (s4u::Engine::has_instance())
        return ub_failed(error, "SimGrid already runs in this process, and cannot start twice");
    try {
        load(path, ranks);
    } catch (const std::exception &cause) {
        return ub_failed(error, "SimGrid cannot load the platform: %s", cause.what());
    }
    return true;
}

bool ub_engine_start(const ub_system *system, int ranks, ub_error *error)
{
    // SimGrid reads platforms only by path. A file in memory needs no writable directory.
    int descriptor = memfd_create("ubep-platform", MFD_CLOEXEC);
    FILE *file = descriptor < 0 ? nullptr : fdopen(descriptor, "w");
    if (!file) {
        ub_error_set(error, UB_FAILED, "cannot make a platform file: %s", strerror(errno));
        if (descriptor >= 0)
            close(descriptor);
        return false;
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    bool started = ub_platform_write(file, system, ranks, error) &&
                   ub_engine_start_from_file(path, ranks, error);
    fclose(file);
    return started;
}

int ub_engine_link_count()
{
    return static_cast<int>(world->links.size());
}

ub_link ub_engine_link(int index)
{
    const s4u::Link *link = world->links[index];
    return {link->get_bandwidth(), strtod(link->get_property(UB_NOMINAL_RATE_PROPERTY), nullptr),
            std::llround(link->get_latency() * 1e12)};
}

int ub_engine_route(int from, int to, uint16_t *links, int room)
{
    std::vector<s4u::Link *> route;
    double latency_s = 0;
    world->hosts[from]->route_to(world->hosts[to], route, &latency_s);
    int length = static_cast<int>(route.size());
    for (int i = 0; i < std::min(length, room); i++)
        links[i] = world->link_indices.at(route[i]);
    return length;
}

bool ub_engine_send(int from, int to, uint32_t bytes, uint32_t subject)
{
    try {
        s4u::CommPtr comm = s4u::Comm::sendto_async(world->hosts[from], world->hosts[to], bytes);
        world->under_way[comm.get()] = {comm, subject};
    } catch (const std::bad_alloc &) {
        return false;
    }
    return true;
}

double ub_engine_next_event_s()
{
    double now_s = s4u::Engine::get_clock(), next_s = INFINITY;
    for (auto *model : world->engine.get_all_models()) {
        double wait_s = model->next_occurring_event(now_s);
        if (wait_s >= 0)
            next_s = std::min(next_s, now_s + wait_s);
    }
    return next_s;
}

void ub_engine_step(double time_s, void (*ended)(void *context, uint32_t subject), void *context)
{
    // Aim just past it. A sum of clock and wait can round to before the event, and a run that ends
    // there would leave a crumb of a byte that no later run reaches.
    double limit_s = std::max(time_s, s4u::Engine::get_clock());
    world->engine.run_until(limit_s * (1 + 4 * DBL_EPSILON));
    // Only now, since SimGrid still uses a communication after it has signalled its end.
    for (const s4u::Activity *activity : world->ended) {
        ended(context, world->under_way.at(activity).subject);
        world->under_way.erase(activity);
    }
    world->ended.clear();
}

/* The platform is a tree of switches, through which SimGrid finds the shortest paths. The pairs of
 * a direct tier have bypass routes, which no other path can use. */
#include "simmodel/platform.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* The links of one tier: an up and a down link for each of its members. */
typedef struct {
    const ub_tier *tier;
    const ub_tier *below; /* whose switches are the members; NULL where the ranks are */
    int member_ranks, members;
    int index;
    const ub_fault_spans *degraded;
    double efficiency;
} level;

static int groups_of(int size, int ranks)
{
    return (ranks + size - 1) / size;
}

bool ub_platform_links_are_own(const ub_system *system, int tier)
{
    return tier == 0 || system->tiers[tier - 1].direct;
}

int ub_platform_link_ranks(const ub_system *system, int tier)
{
    return ub_platform_links_are_own(system, tier) ? 1 : system->tiers[tier - 1].ranks;
}

double ub_platform_efficiency(const ub_system *system, int tier, int ranks)
{
    const ub_tier *own = system->tiers + tier;
    int members =
        groups_of(ub_platform_link_ranks(system, tier), ranks < own->ranks ? ranks : own->ranks);
    return own->efficiency * pow(1 - own->peer_loss, log2(members < 2 ? 1 : members / 2.0));
}

static level level_of(const ub_system *system, int index, int ranks)
{
    const ub_tier *tier = &system->tiers[index];
    const ub_tier *below = ub_platform_links_are_own(system, index) ? NULL : tier - 1;
    int member_ranks = ub_platform_link_ranks(system, index);
    return (level){tier,
                   below,
                   member_ranks,
                   groups_of(member_ranks, ranks),
                   index,
                   &system->slowdowns.links,
                   ub_platform_efficiency(system, index, ranks)};
}

/* Those up to the first that holds every rank. */
static int tiers_in_use(const ub_system *system, int ranks)
{
    int count = 1;
    while (count < system->tier_count && system->tiers[count - 1].ranks < ranks)
        count++;
    return count;
}

int ub_platform_links(const ub_system *system, int tier, int ranks)
{
    return tier < tiers_in_use(system, ranks) ? level_of(system, tier, ranks).members : 0;
}

static double slowdown_of(level at, int member)
{
    const ub_fault_span *span = ub_fault_span_of(at.degraded, at.index, member);
    if (!span && !at.below)
        span = ub_fault_span_of(at.degraded, UB_NO_TIER, member);
    return span ? span->value : 1;
}

static void write_escaped(FILE *out, const char *text)
{
    static const char special[] = "&<>\"";
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&quot;"};
    for (; *text; text++) {
        const char *found = strchr(special, *text);
        if (found)
            fputs(entities[found - special], out);
        else
            fputc(*text, out);
    }
}

static void write_head(FILE *out, const ub_system *system)
{
    /* The window is too large to bind, rather than 0, on whose meaning SimGrid versions differ.
     * Updates are Full because, under the lazy ones of 3.32, a link can carry more than its rate
     * when many flows begin at once. */
    fputs("<?xml version=\"1.0\"?>\n"
          "<!DOCTYPE platform SYSTEM \"https://simgrid.org/simgrid.dtd\">\n"
          "<platform version=\"4.1\">\n"
          "  <config>\n"
          "    <prop id=\"network/model\" value=\"CM02\"/>\n"
          "    <prop id=\"network/crosstraffic\" value=\"0\"/>\n"
          "    <prop id=\"network/TCP-gamma\" value=\"1e30\"/>\n"
          "    <prop id=\"network/optim\" value=\"Full\"/>\n"
          "    <prop id=\"surf/precision\" value=\"1e-12\"/>\n"
          "  </config>\n"
          "  <zone id=\"fabric\" routing=\"DijkstraCache\">\n"
          "    <prop id=\"system\" value=\"",
          out);
    write_escaped(out, system->name);
    fputs("\"/>\n", out);
}

static void write_link(FILE *out, level at, const char *way, int member, long long latency_ps)
{
    const ub_tier *tier = at.tier;
    double nominal_bytes_per_s = at.member_ranks * tier->link_gb_per_s * 1e9 /
                                 tier->oversubscription / slowdown_of(at, member);
    fprintf(out,
            "    <link id=\"%s.%s.%d\" bandwidth=\"%.17gBps\" latency=\"%lldps\">"
            "<prop id=\"" UB_NOMINAL_RATE_PROPERTY "\" value=\"%.17g\"/></link>\n",
            tier->name, way, member, nominal_bytes_per_s * at.efficiency, latency_ps,
            nominal_bytes_per_s);
}

static void write_switches_and_links(FILE *out, level at, int ranks)
{
    for (int group = 0; !at.tier->direct && group < groups_of(at.tier->ranks, ranks); group++)
        fprintf(out, "    <router id=\"%s.switch.%d\"/>\n", at.tier->name, group);

    /* A route also crosses the links below, so these two add only the rest of its latency. */
    long long added_ps =
        llround(at.tier->latency_ns * 1e3) - (at.below ? llround(at.below->latency_ns * 1e3) : 0);
    for (int member = 0; member < at.members; member++) {
        write_link(out, at, "up", member, added_ps / 2);
        write_link(out, at, "down", member, added_ps - added_ps / 2);
    }
}

static void write_switched_routes(FILE *out, level at)
{
    static const char route[] = "    <route src=\"%s\" dst=\"%s\" symmetrical=\"NO\">"
                                "<link_ctn id=\"%s.%s.%d\"/></route>\n";
    for (int member = 0; member < at.members; member++) {
        char lower[2 * UB_NAME_BYTES], upper[2 * UB_NAME_BYTES];
        if (at.below)
            snprintf(lower, sizeof lower, "%s.switch.%d", at.below->name, member);
        else
            snprintf(lower, sizeof lower, UB_HOST_PREFIX "%d", member);
        snprintf(upper, sizeof upper, "%s.switch.%d", at.tier->name,
                 member * at.member_ranks / at.tier->ranks);
        fprintf(out, route, lower, upper, at.tier->name, "up", member);
        fprintf(out, route, upper, lower, at.tier->name, "down", member);
    }
}

static void write_direct_routes(FILE *out, const ub_system *system, int index, int ranks)
{
    const ub_tier *tier = &system->tiers[index];
    for (int from = 0; from < ranks; from++) {
        int first = from - from % tier->ranks;
        for (int to = first; to < first + tier->ranks && to < ranks; to++)
            if (ub_system_hop_class(system, from, to) == 1 + index)
                fprintf(out,
                        "    <bypassRoute src=\"" UB_HOST_PREFIX "%d\" dst=\"" UB_HOST_PREFIX
                        "%d\"><link_ctn id=\"%s.up.%d\"/><link_ctn id=\"%s.down.%d\"/>"
                        "</bypassRoute>\n",
                        from, to, tier->name, from, tier->name, to);
    }
}

bool ub_platform_write(FILE *out, const ub_system *system, int ranks, ub_error *error)
{
    if (!ub_system_check_ranks(system, ranks, error))
        return false;
    int tiers = tiers_in_use(system, ranks);
    write_head(out, system);
    /* SimGrid wants a speed above 0, though nothing is computed on these hosts. */
    for (int rank = 0; rank < ranks; rank++)
        fprintf(out, "    <host id=\"" UB_HOST_PREFIX "%d\" speed=\"%.17gTf\"/>\n", rank,
                system->tflops_16bit > 0 ? system->tflops_16bit : 1);
    for (int i = 0; i < tiers; i++)
        write_switches_and_links(out, level_of(system, i, ranks), ranks);
    for (int i = 0; i < tiers; i++) {
        if (system->tiers[i].direct)
            write_direct_routes(out, system, i, ranks);
        else
            write_switched_routes(out, level_of(system, i, ranks));
    }
    fputs("  </zone>\n</platform>\n", out);
    if (fflush(out) != 0 || ferror(out))
        return ub_failed(error, "cannot write the SimGrid platform: %s", strerror(errno));
    return true;
}

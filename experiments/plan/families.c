/* What a plan tries on each system: every mix of the choices, but for the batch. */
#include "experiments/plan/hardware.h"
#include "experiments/plan/sizing.h"

enum { OWN_PROTOCOL = -1 }; /* the one that the engine would use for a group of that size */
enum { RANKS, SLOTS, WEIGHTS, PROTOCOL, DRAFTS, MICROBATCHES, CHOICES };
enum { SPARE_SLOTS_TRIED = 2, MOST_CANDIDATES = 200000, BATCHES_TRIED = 14 };
enum { MOST_USUAL_PREFILL_RANKS = 128 }; /* a larger group only sends its rows further */

/* A service tries more sizes of group, as a coarse choice would buy chips that stand idle. */
enum { STEPS_OF_A_PHASE = 2, STEPS_OF_A_SERVICE = 4, LEAST_STEP = 8 };

static const double least_gain = 0.01;

/* Powers of two, with up to so many even steps to the next; even shares of the pod and of the
 * experts, and one expert a rank with spares. */
static bool usual_sizes(const ub_model *model, int most, int steps, ub_numbers *sizes,
                        ub_error *error)
{
    int experts = model->experts, spares = (experts + model->topk - 1) / model->topk;
    bool ok = (experts + spares > most || ub_numbers_add(sizes, experts + spares, error)) &&
              (experts + 2 * spares > most || ub_numbers_add(sizes, experts + 2 * spares, error));
    for (int power = 1; power <= most; power *= 2)
        for (int ranks = power; ok && ranks < 2 * power && ranks <= most;
             ranks += power / steps > LEAST_STEP ? power / steps : LEAST_STEP)
            ok = ub_numbers_add(sizes, ranks, error);
    for (int parts = 1; ok && parts <= 3; parts++)
        ok = most % parts != 0 || ub_numbers_add(sizes, most / parts, error);
    for (int parts = 1; ok && parts <= 8; parts *= 2)
        ok = experts % parts != 0 || experts / parts > most ||
             ub_numbers_add(sizes, experts / parts, error);
    return ok;
}

/* A size that the user gave must have the faulty ranks and links. A usual one is just skipped. */
static bool choose_sizes(ub_sizing *self, const ub_site *site, int phase, ub_numbers *sizes,
                         ub_error *error)
{
    const ub_system *system = &site->system;
    bool is_own = phase == UB_PREFILL &&
                  (self->demand.phase == UB_BOTH_PHASES || self->options.prefill_ranks);
    const char *flag = is_own ? "prefill-ranks" : "ranks";
    const char *given = is_own ? self->options.prefill_ranks : self->options.ranks;
    int most = phase == UB_PREFILL && system->max_ranks > MOST_USUAL_PREFILL_RANKS
                   ? MOST_USUAL_PREFILL_RANKS
                   : system->max_ranks;
    int steps = self->demand.phase == UB_BOTH_PHASES ? STEPS_OF_A_SERVICE : STEPS_OF_A_PHASE;
    ub_faults faults;
    if (!ub_faults_parse(&faults, &site->faults, system, system->max_ranks, error) ||
        !(given ? ub_parse_numbers(flag, given, 1, UB_MAX_SYSTEM_RANKS, sizes, error)
                : usual_sizes(&self->served.model, most, steps, sizes, error)))
        return false;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < sizes->count; i++) {
        int ranks = sizes->items[i];
        if (ranks > system->max_ranks)
            ub_note(&self->notes, "%s has %d ranks, so larger groups are left out there.",
                    system->name, system->max_ranks);
        else if (ub_faults_parse(&faults, &site->faults, system, ranks, error))
            sizes->items[kept++] = ranks;
        else if (given)
            return false;
        else
            ub_note(&self->notes, "Groups too small to have the faulty rank or link are left out.");
    }
    sizes->count = kept;
    return kept > 0 ||
           ub_bad_input(error, "it has %d ranks, fewer than any of --%s", system->max_ranks, flag);
}

static bool choose_weights(ub_sizing *self, const ub_site *site, ub_numbers *types, ub_error *error)
{
    int usual = ub_usual_weights(&self->served, site);
    if (!self->options.weights)
        ub_assume(&self->notes, "No --weights: assumed %s on %s.", ub_format_names[usual],
                  site->system.name);
    if (!(self->options.weights
              ? ub_parse_names("weights", self->options.weights, ub_format_names, types, error)
              : ub_numbers_add(types, usual, error)))
        return false;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < types->count; i++)
        if (ub_check_weights(&self->served, &site->system, types->items[i], error))
            types->items[kept++] = types->items[i];
        else
            ub_note(&self->notes, "Left out: %s.", error->text);
    types->count = kept;
    return kept > 0;
}

static bool choose_numbers(const char *flag, const char *given, int least, int most,
                           ub_numbers *numbers, ub_error *error)
{
    return given ? ub_parse_numbers(flag, given, least, most, numbers, error)
                 : ub_numbers_add(numbers, least, error);
}

static bool choose_slots(const ub_sizing *self, int ranks, ub_numbers *slots, ub_error *error)
{
    const char *given = self->options.redundant;
    ub_numbers spares = {0};
    bool ok = !given || ub_parse_numbers("redundant", given, 0, UB_MOST_REDUNDANT, &spares, error);
    for (int more = 0; ok && !given && more <= SPARE_SLOTS_TRIED; more++)
        ok = ub_numbers_add(&spares, more * ranks, error);
    slots->count = 0;
    for (uint32_t i = 0; ok && i < spares.count; i++)
        ok = ub_numbers_add(slots, ub_slots_for(&self->served, ranks, spares.items[i]), error);
    free(spares.items);
    return ok;
}

static bool choose_all(ub_sizing *self, const ub_site *site, int phase, ub_numbers *choices,
                       ub_error *error)
{
    const ub_sizing_options *options = &self->options;
    if (!(options->protocols ? ub_parse_names("protocol", options->protocols,
                                              ub_preset_names().items, choices + PROTOCOL, error)
                             : ub_numbers_add(choices + PROTOCOL, OWN_PROTOCOL, error)) ||
        !choose_numbers("drafts", phase == UB_DECODE ? options->drafts : NULL, 0, UB_MOST_DRAFTS,
                        choices + DRAFTS, error) ||
        !choose_numbers("microbatches", options->microbatches, 1, 2, choices + MICROBATCHES,
                        error) ||
        (phase == UB_PREFILL && !options->microbatches &&
         !ub_numbers_add(choices + MICROBATCHES, 2, error)))
        return false;
    if (choices[DRAFTS].items[choices[DRAFTS].count - 1] > 0) {
        if (!options->acceptance)
            ub_assume(&self->notes, "No --acceptance: assumed that %g of drafts are kept.",
                      self->acceptance);
        if (!self->served.model.draft_layers)
            ub_note(&self->notes,
                    "The model has no draft layer: assumed one like its other layers.");
    }
    const ub_numbers *batches = self->demand.batches + phase;
    if (batches->count && batches->items[0] < choices[MICROBATCHES].items[0])
        return ub_bad_input(error, "two micro-batches need a --batch of 2 or more");
    if (!choose_weights(self, site, choices + WEIGHTS, error))
        return false;
    if (choose_sizes(self, site, phase, choices + RANKS, error))
        return true;
    ub_error_prefix(error, "%s", site->system.name);
    return false;
}

/* The next digit of a number whose digits are places in lists. */
static int next_choice(uint64_t *number, const ub_numbers *list)
{
    int value = list->items[*number % list->count];
    *number /= list->count;
    return value;
}

/* At the largest batch given or allowed or, if none is allowed, at the smallest. */
static bool estimate_merit(const ub_evaluator *by, ub_deployment what, ub_candidate *made)
{
    const ub_numbers *batches = by->demand.batches + what.is_prefill;
    int batch = batches->count ? batches->items[batches->count - 1] : what.microbatches;
    if (!batches->count && !ub_largest_batch(by, what, UB_MIND_BOTH, made))
        return false;
    return (!batches->count && made->tokens_per_s > 0) || ub_evaluate(by, what, batch, made);
}

/* Unless the user asked for them, spare slots must earn their memory, and not win by chance. */
static bool is_worth_trying(const ub_sizing *self, const ub_evaluator *by, ub_deployment what,
                            bool *is_worth)
{
    ub_candidate with, without;
    ub_deployment bare = what;
    bare.slots_per_rank = ub_slots_for(what.served, what.ranks, 0);
    *is_worth = self->options.redundant || what.slots_per_rank == bare.slots_per_rank;
    if (*is_worth)
        return true;
    if (!estimate_merit(by, what, &with) || !estimate_merit(by, bare, &without))
        return false;
    *is_worth = with.fits && with.tokens_per_s > (1 + least_gain) * without.tokens_per_s;
    return true;
}

static bool add_families(ub_sizing *self, ub_sized_system *sized, int phase, int ranks,
                         const ub_numbers *choices, ub_error *error)
{
    const ub_site *site = &sized->given.site;
    ub_evaluator by = ub_evaluator_of(self, (int)(sized - self->systems), error);
    uint32_t given = self->demand.batches[phase].count;
    uint64_t count = 1, batches = given ? given : BATCHES_TRIED;
    for (int choice = SLOTS; choice < CHOICES; choice++)
        count *= choices[choice].count;
    if ((sized->choices.families[phase].count + count) * batches > MOST_CANDIDATES)
        return ub_bad_input(error, "the lists make over %d candidates for %s; shorten one",
                            MOST_CANDIDATES, site->system.name);
    if (!UB_LIST_RESERVE(sized->choices.families[phase], count))
        return ub_failed(error, "out of memory");
    for (uint64_t i = 0; i < count; i++) {
        uint64_t digits = i;
        ub_deployment what = {.served = &self->served,
                              .site = site,
                              .is_prefill = phase == UB_PREFILL,
                              .isl = self->isl,
                              .osl = self->osl,
                              .acceptance = self->acceptance,
                              .ranks = ranks};
        what.slots_per_rank = next_choice(&digits, choices + SLOTS);
        what.weights = next_choice(&digits, choices + WEIGHTS);
        what.protocol = next_choice(&digits, choices + PROTOCOL);
        if (what.protocol == OWN_PROTOCOL || ub_forwards_in_nodes(&what))
            what.protocol = ub_group_protocol(site, ranks);
        else if (what.protocol != ub_group_protocol(site, ranks) && ub_nic_of(&site->system, ranks))
            ub_note(&self->notes, "Only deepep can cross a network card today; the figures of "
                                  "other protocols there are a what-if.");
        what.drafts = next_choice(&digits, choices + DRAFTS);
        what.microbatches = next_choice(&digits, choices + MICROBATCHES);
        what.kv = self->options.kv != UB_UNSET ? self->options.kv : ub_published_kv(&what);
        bool is_worth;
        if (!is_worth_trying(self, &by, what, &is_worth))
            return false;
        if (is_worth)
            sized->choices.families[phase].items[sized->choices.families[phase].count++] = what;
    }
    return true;
}

static bool list_phase(ub_sizing *self, ub_sized_system *sized, int phase, ub_error *error)
{
    ub_numbers choices[CHOICES] = {{0}};
    bool ok = choose_all(self, &sized->given.site, phase, choices, error);
    UB_EACH (ranks, choices[RANKS])
        ok = ok && choose_slots(self, *ranks, choices + SLOTS, error) &&
             add_families(self, sized, phase, *ranks, choices, error);
    for (int choice = 0; choice < CHOICES; choice++)
        free(choices[choice].items);
    return ok;
}

bool ub_list_families(ub_sizing *self, ub_error *error)
{
    for (int i = 0; i < self->system_count; i++)
        for (int phase = 0; phase < UB_POOLS; phase++)
            if ((self->demand.phase == phase || self->demand.phase == UB_BOTH_PHASES) &&
                !list_phase(self, self->systems + i, phase, error))
                return false;
    return true;
}

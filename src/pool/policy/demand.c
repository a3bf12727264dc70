#include "pool/policy/demand.h"

#include <string.h>

/* A slow loop shows from its third climb, if the second came at a like pace. */
static uint64_t patience(const struct demand *demand, size_t from, size_t climb, uint64_t now_ns)
{
    for (size_t i = from; i < demand->count; i++) {
        const struct demand_period *earlier = &demand->past[i];
        uint64_t step_ns =
            min_size(now_ns - earlier->ended_ns, DEMAND_LIKE_PACE * earlier->pause_ns);

        if (earlier->repeated >= climb / DEMAND_LIKE_CLIMB)
            return max_size(DEMAND_QUIET_NS, step_ns / 2 * DEMAND_HALF_STEPS);
    }
    return DEMAND_QUIET_NS;
}

/* The open period, as if it ended now. Looks back for the last time that live bytes were as high.
 */
static struct demand_period ended(const struct demand *demand, uint64_t now_ns)
{
    struct demand_period period = demand->open;
    size_t climb = period.rise;

    /* A caller may have read the clock before another thread opened this period. */
    now_ns = max_size(now_ns, demand->opened_ns);
    period.ended_ns = now_ns;
    for (size_t i = 0; climb && i < demand->count; i++) {
        const struct demand_period *earlier = &demand->past[i];

        if (earlier->high >= period.high - climb / DEMAND_SAME_LEVEL) {
            period.repeated = climb;
            period.pause_ns = now_ns - earlier->ended_ns;
            period.expected_until_ns = now_ns + patience(demand, i, climb, now_ns);
            break;
        }
        climb = max_size(climb, period.high - earlier->low);
    }
    return period;
}

void ebb_demand_advance(struct demand *demand, size_t live, uint64_t now_ns)
{
    if (now_ns < demand->opened_ns + DEMAND_PERIOD_NS)
        return;
    struct demand_period period = ended(demand, now_ns);
    demand->count = min_size(demand->count + 1, DEMAND_PERIODS);
    memmove(demand->past + 1, demand->past, (demand->count - 1) * sizeof period);
    demand->past[0] = period;
    demand->open = (struct demand_period){.low = live, .high = live};
    demand->opened_ns = now_ns;
}

/* Not the whole way to `high` if the program has since freed what lay below its loop. */
static size_t expected_of(const struct demand_period *period, size_t live, uint64_t at_ns)
{
    if (at_ns >= period->expected_until_ns)
        return 0;
    return min_size(period->repeated, sub_or_zero(period->high, live));
}

size_t ebb_demand_expected(const struct demand *demand, size_t live, uint64_t now_ns,
                           uint64_t ahead_ns)
{
    struct demand_period open = ended(demand, now_ns);
    size_t most = expected_of(&open, live, now_ns + ahead_ns);

    for (size_t i = 0; i < demand->count; i++)
        most = max_size(most, expected_of(&demand->past[i], live, now_ns + ahead_ns));
    return most;
}

static void lower(struct demand_period *period, size_t level)
{
    size_t excess = sub_or_zero(period->high, level);

    period->high -= excess;
    period->low = min_size(period->low, level);
    period->rise -= min_size(period->rise, excess);
    period->repeated -= min_size(period->repeated, excess);
}

void ebb_demand_forget_above(struct demand *demand, size_t level)
{
    lower(&demand->open, level);
    for (size_t i = 0; i < demand->count; i++)
        lower(&demand->past[i], level);
}

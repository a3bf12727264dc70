/* Vector clocks, which say what work is known to come before what. */
#include "emulator/state.h"

#include <string.h>

struct order *ebb_emu_order_share(struct order *order)
{
    if (order)
        order->refs++;
    return order;
}

void ebb_emu_order_drop(struct order *order)
{
    if (order && --order->refs == 0)
        ebb_emu_free(order);
}

static bool includes(const struct order *order, const struct order *other)
{
    for (size_t lane = 0; other && other != order && lane < other->count; lane++)
        if (!order_covers(order, (struct stamp){.lane = lane, .ticket = other->tickets[lane]}))
            return false;
    return true;
}

static bool make_writable(struct order **order)
{
    struct order *old = *order;

    if (old && old->refs == 1 && old->count == ebb_emu.lane_count)
        return true;
    struct order *copy = ebb_emu_alloc(sizeof *copy + ebb_emu.lane_count * sizeof(uint64_t));
    if (!copy) {
        ebb_emu_violate("the host has no memory left for tracking the order of work");
        return false;
    }
    copy->refs = 1;
    copy->count = ebb_emu.lane_count;
    if (old)
        memcpy(copy->tickets, old->tickets, old->count * sizeof(uint64_t));
    ebb_emu_order_drop(old);
    *order = copy;
    return true;
}

/* Tells whether `*into` learned anything. */
bool ebb_emu_order_merge(struct order **into, const struct order *from, struct stamp also)
{
    if (from == *into)
        from = NULL;
    if ((order_covers(*into, also) && includes(*into, from)) || !make_writable(into))
        return false;
    uint64_t *tickets = (*into)->tickets;
    for (size_t lane = 0; from && lane < from->count; lane++)
        tickets[lane] = max_size(tickets[lane], from->tickets[lane]);
    tickets[also.lane] = max_size(tickets[also.lane], also.ticket);
    return true;
}

bool ebb_emu_is_observed(const struct op *op)
{
    return !op ||
           (order_covers(ebb_emu.observed, op->stamp) && includes(ebb_emu.observed, op->order));
}

/* Once the host has seen work end, that work comes before everything that is queued later. */
void ebb_emu_observe(const struct op *done)
{
    if (done && ebb_emu_order_merge(&ebb_emu.observed, done->order, done->stamp))
        ebb_emu.host_version++;
}

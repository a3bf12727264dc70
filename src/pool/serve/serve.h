/* The attempts that a request makes, from a hit to the last resorts. */
#ifndef EBB_POOL_SERVE_SERVE_H
#define EBB_POOL_SERVE_SERVE_H

#include "pool/place/place.h"

/* What safe points remember; see src/offload/choice.c. */
struct spill_history {
    atomic_bool has_spilled; /* since the latest one */
    atomic_bool has_ever_spilled;
    bool is_short;     /* it has spilled lately */
    bool has_returned; /* blocks have come back since it last did */
    unsigned quiet_steps;
    unsigned doublings;
    size_t peak_bytes;
    size_t waste_bytes;
};

struct serve {
    struct list pressure_callbacks;
    struct spill_history spill_history;
};

/* What an attempt at a request comes to. */
enum attempt {
    ATTEMPT_NO_ROOM, /* the next attempt may find some */
    ATTEMPT_SERVED,
    ATTEMPT_OVER_OWNER_LIMIT,
    ATTEMPT_FAILED,
    /* These two do not leave ebb_request_miss. */
    ATTEMPT_HUGE_IN_THE_WAY, /* only for a request that `may_split` */
    ATTEMPT_NO_ADDRESSES,
};

static inline enum attempt request_fail(struct request *request, ebb_status status)
{
    request->failure = status;
    return ATTEMPT_FAILED;
}

/* Returns from an attempt, unless this inner one found no room. */
#define ATTEMPT(call)                                                                              \
    do {                                                                                           \
        enum attempt attempted = (call);                                                           \
        if (attempted != ATTEMPT_NO_ROOM)                                                          \
            return attempted;                                                                      \
    } while (0)

/* EBB_TRY in an attempt. */
#define OR_FAIL(request, call)                                                                     \
    do {                                                                                           \
        ebb_status tried = (call);                                                                 \
        if (tried != EBB_OK)                                                                       \
            return request_fail(request, tried);                                                   \
    } while (0)

/* hit.c: from backed free ranges. Needs `lock`. */
enum attempt ebb_request_hit(struct request *request, enum space_kind kind, bool thorough);

/* refill.c: from the stream's subheap, which it may open, refill or close. Needs `lock`. */
enum attempt ebb_request_hit_subheap(struct request *request);

/*
 * miss.c: a block that several streams used serves none until somebody reads their fences. The
 * first says when a hit should, and needs `lock`; the second does it, and needs no lock.
 */
bool ebb_request_is_time_to_collect(const struct request *request);
void ebb_request_collect(const struct request *request);

/* miss.c: by any means short of a wait for room. Needs a driver guard and no lock. */
enum attempt ebb_request_miss(struct request *request, enum space_kind kind);

/* await.c: ebb_request_miss, which waits a little if the host is far ahead of another stream. */
enum attempt ebb_request_miss_paced(struct request *request);

/* await.c: waits for other streams while they move and have memory pending, and tries again. */
enum attempt ebb_request_await_streams(struct request *request);

/* split.c: splits `to_split`, or clears `may_split` if queued work was in the way. Needs a guard.
 */
ebb_status ebb_request_split_huge(struct request *request);

/* grow.c: by backing unmapped addresses. Needs a driver guard and slow_lock. */
enum attempt ebb_request_grow(struct request *request, struct space *space);

/* source.c: from a new acquisition. Needs no lock. */
enum attempt ebb_request_acquire(struct request *request);

/* The same after the pool that the source is charged to has given back what it can. */
enum attempt ebb_request_acquire_after_trim(struct request *request);

/* ebb_pressure_ask, during which ebb_describe_shortage tells of the request. Needs no lock. */
bool ebb_request_ask_callbacks(const struct request *request, enum attempt so_far);

/* shortage.c: all of those and then the last resorts; fails if it does not fit. Needs no lock. */
ebb_status ebb_request_serve_slowly(struct request *request);

/* hit.c: ATTEMPT_NO_ROOM if the scope and the owner's limit allow it now. Needs `lock`. */
enum attempt ebb_request_admit(struct request *request);

/* hit.c: the best fit among the free ranges that it may use as they are. Needs `lock`. */
struct range *ebb_request_find_fit(const struct request *request, struct space *space,
                                   size_t effort);

/* hit.c: whether its block on this free range is to be freed behind the all-stream fence. */
bool ebb_request_is_behind_all(const struct request *request, const struct range *range);

/* hit.c: makes a loose range the request's block. Needs `lock`. */
void ebb_request_fulfil(struct request *request, struct range *block);

/* explain.c: says who holds what, and returns EBB_ERR_NO_MEMORY. Needs no lock. */
ebb_status ebb_request_explain(const struct request *request, enum attempt outcome, bool timed_out);

/* ---- alias.c; needs `lock` ---- */

/*
 * Serves an admitted request with the chunks that an equal one had, if they are all idle. A free
 * range is better, so where other streams have some it waits until the request has `harvested`.
 */
enum attempt ebb_request_reuse_alias(struct request *request, bool harvested);

bool ebb_alias_is_wanted(const struct request *request);

/* Counts the plan's moves before their commit, and makes the alias if due. Needs slow_lock too. */
void ebb_alias_note_growth(const struct request *request, const struct plan *plan);

/* ---- pressure.c ---- */

void ebb_pressure_destroy(ebb_pool *pool);

/* Runs the callbacks with no lock held. False if none ran. */
bool ebb_pressure_ask(ebb_pool *pool, size_t bytes);

#endif

/*
 * Streams and their fences.
 *
 * A free takes a *sequence number* (`seq`): the current value of a counter that the pool's streams
 * share. The frees of a stream fall into *epochs*, and an event follows each sealed epoch. A
 * sequence number has passed on a stream when the stream has no unfinished epoch that began at or
 * before it. So a single sequence number can stand for several frees on several streams: the latest
 * is always safe.
 *
 * The same sequence numbers give the *all-stream fence*, which costs a free nothing. An event that
 * is recorded after the counter has left a sequence number is behind whatever its stream had queued
 * at every free with that sequence number. So the fence has passed once such an event has, on each
 * watched stream.
 */
#ifndef EBB_POOL_STREAM_STREAM_H
#define EBB_POOL_STREAM_STREAM_H

#include "base/lock.h"
#include "base/spin.h"
#include "pool/backing/device.h"
#include "pool/policy/hit_rate.h"

#include <pthread.h>

/* No pending epoch. As a range's sequence number it never passes: freed in a capture. */
#define NO_SEQ UINT64_MAX
#define FREED_IN_CAPTURE NO_SEQ

enum {
    NO_STREAM = 0,
    CONTEXT_STREAM = 2, /* the index of the table's context_stream, which no request is on */
    ALL_STREAMS = UINT16_MAX,
    MAX_EPOCHS = 32,
    CACHE_SLOTS = 8,
    FENCE_STREAMS = 3,
};

/* The streams with work that may still use some memory. Too many become ALL_STREAMS. */
struct fences {
    uint16_t streams[FENCE_STREAMS];
    /* If set, the memory is also behind the all-stream fence, for any use but on this stream. */
    uint16_t exempt;
    uint64_t seq;
};

/* One of a stream's latest blocks; see cache.h. */
struct cache_slot {
    uintptr_t addr; /* 0 if the slot is empty */
    size_t bytes;
    size_t unused;
    void *user_data;
    uint64_t seq; /* of its free if it is parked, else 0 */
    ebb_owner *owner;
    ebb_scope *scope;
    struct range *block;
};

struct epoch {
    cu_event event;
    uint64_t seq;
    uint64_t through; /* the stream's recorded_through when it was sealed */
};

enum stream_kind {
    STREAM_CREATED,
    STREAM_DEFAULT,  /* the legacy stream of a primary context, fenced through a proxy */
    STREAM_IMPLICIT, /* a per-thread stream, or the legacy stream of any other context */
    STREAM_CONTEXT,  /* every stream of the pool's context */
};

/* Reused for another CUDA stream once it is idle, and never freed before its table. */
struct stream {
    _Atomic cu_id id;
    _Atomic(cu_stream) handle;
    atomic_bool long_lived;
    atomic_uint users; /* calls in progress, marks on blocks, and the long-lived promise */
    uint16_t index;
    enum stream_kind kind;
    cu_context context;
    pthread_t thread; /* that first used it, which tells per-thread streams apart */

    _Atomic uint64_t stuck_at; /* oldest_pending when a wait for it was given up */

    /* Its part in the all-stream fence. Once it is watched, that changes under event_lock. */
    atomic_uint entries;               /* ebb_enter_stream calls that have not been left */
    _Atomic uintptr_t entered_by;      /* the one thread that may use the handle on that ground */
    uint64_t entered_in;               /* the number of the capture that it was in then, or 0 */
    _Atomic uint64_t capturing_at;     /* the sequence number when it was last seen to capture */
    _Atomic uint64_t left_at;          /* it stays watched until it has passed this */
    _Atomic uint64_t recorded_through; /* an event follows its work at the frees up to here */
    _Atomic uint64_t passed_through;   /* and has passed */
    _Atomic uint64_t others_through;   /* the least passed_through of the other watched streams */

    struct spin lock;
    _Atomic uint64_t oldest_pending;
    uint64_t open_seq;           /* where the unsealed epoch began */
    _Atomic uint64_t latest_seq; /* of a free */
    uint64_t seen_seq;           /* latest_seq at the last sweep */
    atomic_bool unrecorded;      /* no event follows the latest free yet */
    atomic_uint parked;
    unsigned next_slot;
    uint64_t cache_hits;
    struct cache_slot cache[CACHE_SLOTS];
    _Atomic(struct subheap *) subheap; /* changes under the pool's lock too; see block/subheaps.h */
    struct hit_rate hit_rate;          /* under the pool's lock, like the next two */
    bool has_cache;                    /* it is in the pool's list of those */
    struct stream *next_cache;

    struct lock event_lock; /* taken before `lock`, and held across driver calls */
    unsigned first_epoch;
    atomic_uint sealed_count;
    _Atomic uint64_t
        latest_sealed_free; /* the sequence number of the last sealed epoch with a free in it */
    struct epoch epochs[MAX_EPOCHS]; /* a ring; the open epoch follows the sealed ones */
};

enum { STREAM_LOOKUP_SLOTS = 512 };

struct stream_table {
    const struct device *device;
    _Atomic uint64_t seq;
    atomic_bool fences_all;       /* some owner's frees are behind the all-stream fence */
    _Atomic uint64_t all_through; /* the sequence number up to which that has passed */
    _Atomic uint64_t
        latest_reissue;      /* the latest sequence number that memory has got without a free */
    struct stream **streams; /* by index, from 1; never moves */
    atomic_uint end;         /* one past the last index */
    atomic_uint in_use;
    _Atomic(struct stream *) default_streams[EBB_MAX_DEVICES];
    struct stream *context_stream;
    /* Caches that are read without a lock. An entry is checked before it is believed. */
    _Atomic(struct stream *) by_handle[STREAM_LOOKUP_SLOTS];
    _Atomic(struct stream *) by_id[STREAM_LOOKUP_SLOTS];
    struct lock lock; /* for giving out and retiring entries */
};

#define EACH_STREAM(item, table)                                                                   \
    for (struct stream **item##_at = (table)->streams + 1,                                         \
                       **item##_end = (table)->streams + (table)->end, *item = NULL;               \
         item##_at < item##_end && (item = *item##_at); item##_at++)

/* ---- stream.c: which stream a handle means ---- */

static inline size_t stream_handle_slot(cu_stream handle)
{
    return (size_t)((uintptr_t)handle * 0x9e3779b97f4a7c15U >> 40) % STREAM_LOOKUP_SLOTS;
}

/* With no driver call. It may be NULL or another stream's entry, and the handle need not exist. */
static inline struct stream *stream_guess(const struct stream_table *table, cu_stream handle)
{
    return handle ? table->by_handle[stream_handle_slot(handle)]
                  : table->default_streams[table->device->ordinal];
}

/* A stream that the caller has handed in, so it exists for the length of the call. */
struct stream_call {
    struct stream *stream;
    cu_stream handle;
    int capture; /* CU_CAPTURE_* */
    bool counted;
    bool context_wide; /* it has no handle here, so a fence goes behind its whole context */
};

ebb_status ebb_streams_init(struct stream_table *table, const struct device *device);
void ebb_streams_destroy(struct stream_table *table);

/* `device` says whose default stream a default handle means. */
ebb_status ebb_stream_enter(struct stream_table *table, int device, cu_stream handle,
                            struct stream_call *call);

/* The same for a stream that a block was marked with. */
ebb_status ebb_stream_reenter(struct stream_table *table, struct stream *stream,
                              struct stream_call *call);

/* For a fence behind the whole of a context other than the pool's. */
ebb_status ebb_stream_enter_context(struct stream_table *table, cu_context context,
                                    struct stream_call *call);

/*
 * The entry that owes a fence for the work that a capturing stream had queued before: the one
 * that last had its handle. If that is another stream, it is never seen again, and never pays.
 */
void ebb_stream_enter_debtor(struct stream_table *table, const struct stream_call *call,
                             struct stream_call *debtor);

static inline void stream_leave(struct stream_call *call)
{
    if (call->counted)
        atomic_fetch_sub_explicit(&call->stream->users, 1, memory_order_release);
}

/* Drops the count that a long-lived promise had. */
void ebb_stream_end_promise(struct stream_table *table, struct stream *stream);

/* True once the driver has shut down, as it does at exit. */
bool ebb_streams_driver_gone(const struct stream_table *table);

/* Frees the entry for reuse if nothing is pending on it or using it, nor refers to it. */
void ebb_stream_retire(struct stream_table *table, struct stream *stream,
                       bool (*forget)(void *context, struct stream *stream), void *context);

bool ebb_stream_is_retired(const struct stream *stream);

/* ---- fence.c: sequence numbers, epochs and events ---- */

static inline void seq_raise_to(_Atomic uint64_t *seq, uint64_t least)
{
    uint64_t seen = *seq;

    while (seen < least && !atomic_compare_exchange_weak(seq, &seen, least))
        continue;
}

/* These two need the stream's `lock`. */
static inline void stream_open_epoch(struct stream *stream, uint64_t seq, bool recorded)
{
    if (seq < stream->open_seq) {
        stream->open_seq = seq;
        if (seq < stream->oldest_pending)
            stream->oldest_pending = seq;
    }
    if (!recorded)
        atomic_store_explicit(&stream->unrecorded, true, memory_order_release);
}

static inline uint64_t stream_take_seq(struct stream_table *table, struct stream *stream,
                                       bool recorded)
{
    uint64_t seq = atomic_load_explicit(&table->seq, memory_order_relaxed);

    stream_open_epoch(stream, seq, recorded);
    atomic_store_explicit(&stream->latest_seq, seq, memory_order_relaxed);
    return seq;
}

/* A fresh sequence number for memory that was freed earlier, and may have been in use until now. */
static inline uint64_t streams_reissue_seq(struct stream_table *table)
{
    uint64_t seq = table->seq;

    table->latest_reissue = seq;
    return seq;
}

/*
 * Puts a fence behind the work queued so far, and returns with the stream's `lock` held, so that
 * a free can go on to park its block. On failure the lock is not held.
 * The stream must not be capturing.
 */
ebb_status ebb_fence_and_lock(struct stream_table *table, const struct stream_call *call,
                              uint64_t *seq);

/* Adds a fence behind the call's stream to `fences`. */
ebb_status ebb_fence(struct stream_table *table, const struct stream_call *call,
                     struct fences *fences);

/* Adds fences behind the caller's context and those of the `peers` in use, but not the table's. */
ebb_status ebb_fence_other_contexts(struct stream_table *table, uint64_t peers,
                                    struct fences *fences);

/* Adds a fence that the stream, which is capturing, will record when it is next seen. */
void ebb_fence_owe(struct stream_table *table, struct stream *stream, struct fences *fences);

/* After a fence on another thread's stream: owes it, if a capture may have swallowed it. */
void ebb_fence_recheck(struct stream_table *table, struct stream *stream);

/* Ends the open epoch, recording its event if need be. The stream has to exist. */
ebb_status ebb_stream_seal(struct stream_table *table, struct stream *stream);

/* Seals behind all of its work so far, unless it is capturing. Needs its event_lock. */
ebb_status ebb_stream_seal_all_work(struct stream_table *table, struct stream *stream);

struct poll {
    bool patient;               /* wait for a stream that another thread is recording on */
    bool own_fences_only;       /* record nothing for the all-stream fence */
    unsigned grace;             /* further queries that an idle stream gets to pass a fresh event */
    const struct stream *taker; /* whose own frees serve it without any fence */
};

/* Seals what can be sealed, and notes what has passed. Needs a driver guard and no lock. */
ebb_status ebb_streams_poll(struct stream_table *table, struct poll how);

/* Makes the call's stream wait for all sealed epochs of `other`, which cover `*sequence number`. */
ebb_status ebb_stream_wait_for(struct stream_table *table, const struct stream_call *call,
                               struct stream *other, uint64_t *seq);

/* It owes a fence, and may no longer exist. */
static inline bool stream_is_stranded(const struct stream *stream)
{
    return stream->unrecorded && !stream->long_lived;
}

/* Synchronises the context of every stream in the table. */
ebb_status ebb_streams_synchronize(struct stream_table *table);

/*
 * Puts a context-wide fence behind the streams that are stranded, or watched and out of reach.
 * That breaks any capture, so it does nothing beside one that it can see. Unless it is `urgent`,
 * any stream that another thread has entered counts as capturing.
 */
ebb_status ebb_streams_settle(struct stream_table *table, bool urgent);

/* Whether a watched stream is capturing, or was when its thread last told. */
bool ebb_streams_see_capture(struct stream_table *table);

/* ---- all_streams.c: which streams are watched, and how far they have all come ---- */

static inline bool stream_is_watched(const struct stream *stream)
{
    return stream->long_lived || stream->entries || stream->passed_through < stream->left_at;
}

/* Whether this thread may use the handle without having been given it. */
static inline bool stream_is_in_reach(const struct stream *stream)
{
    return stream->long_lived || stream->entered_by == (uintptr_t)pthread_self();
}

/* Whether the all-stream fence needs another event on it, to cover the frees up to `seq`. */
static inline bool stream_owes_all_work(const struct stream *stream, uint64_t seq)
{
    uint64_t through = stream->recorded_through;

    return through < seq && (stream->long_lived || stream->entries || through < stream->left_at);
}

/* The latest `seq` that the all-stream fence has to cover, for all but `taker`'s frees; or 0. */
uint64_t ebb_all_streams_wanted(const struct stream_table *table, const struct stream *taker);

/* Notes how far the watched streams have come. */
void ebb_all_streams_advance(struct stream_table *table);

/* The watched stream that is furthest behind, `taker` aside; NULL if none has work pending. */
struct stream *ebb_all_streams_slowest(const struct stream_table *table,
                                       const struct stream *taker);

/* Makes the stream long-lived. */
void ebb_stream_promise(struct stream_table *table, struct stream *stream);

/* Ends that, behind its work so far. If that fails, the promise stands only with `may_refuse`. */
ebb_status ebb_stream_unpromise(struct stream_table *table, struct stream *stream, bool may_refuse);

/* See ebb_enter_stream. */
void ebb_stream_begin_watch(struct stream_table *table, const struct stream_call *call);

/*
 * Without `exists`, its work since the last fence is left to a settle. `heir` is a thread that is
 * still in the stream, or 0.
 */
ebb_status ebb_stream_end_watch(struct stream_table *table, cu_stream handle, bool exists,
                                uintptr_t heir);

/* Tells other threads, which may not ask an entered stream, that it is capturing. */
void ebb_stream_show_capture(struct stream_table *table, cu_stream handle);

/* ---- sets of fences ---- */

static inline bool stream_has_passed(const struct stream *stream, uint64_t seq)
{
    return stream->oldest_pending > seq;
}

static inline bool fences_are_empty(const struct fences *fences)
{
    return fences->streams[0] == NO_STREAM;
}

/* True if nothing is pending but on the stream with this index. */
static inline bool fences_are_only(const struct fences *fences, uint16_t index)
{
    return fences_are_empty(fences) || (fences->streams[0] == index && !fences->streams[1]);
}

void ebb_fences_add(struct fences *fences, uint16_t index, uint64_t seq);
void ebb_fences_join(struct fences *fences, const struct fences *more);
bool ebb_fences_remove(struct fences *fences, uint16_t index);

/*
 * Those that have not passed. The exempt stream stays among them until the all-stream fence has.
 * If that waits for `taker` alone, whose later work is behind it anyway, `taker` is exempt instead.
 */
struct fences ebb_fences_pending_for(const struct stream_table *table, struct fences fences,
                                     uint16_t taker);

static inline struct fences ebb_fences_pending(const struct stream_table *table,
                                               struct fences fences)
{
    return ebb_fences_pending_for(table, fences, NO_STREAM);
}

/* True if waiting will see them all pass: events follow them. */
bool ebb_fences_will_pass(const struct stream_table *table, struct fences fences);

#endif

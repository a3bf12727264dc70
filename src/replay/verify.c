#include "replay/verify.h"

#include "base/clock.h"
#include "base/host.h"
#include "base/size.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Chunks begin on multiples of this, so two blocks on one chunk meet at these words. */
#define PROBE_STRIDE (2 * MIB)

enum { WORD = 4, MAX_PROBES = 1 << 19, MAX_BATCHES = 1 << 12, BATCH_PROBES = 1 << 10 };

struct probe {
    uint64_t line;
    size_t offset;
    uint32_t expected;
    uint32_t length;
};

/* Probes on one stream, up to `end`, that have arrived once `event` has passed. */
struct batch {
    cu_event event;
    uint64_t end;
};

struct span {
    uintptr_t start;
    uintptr_t end;
    uint64_t line;
};

/* The counters only grow, and index the two rings. */
struct verifier {
    const struct driver *driver;
    bool fill_whole;
    void *spans;       /* a search tree of the live blocks' addresses */
    uint32_t *arrived; /* pinned; one word for each probe */
    cu_stream open_stream;
    uint64_t probes_queued;
    uint64_t probes_batched;
    uint64_t probes_checked;
    uint64_t batches_queued;
    uint64_t batches_checked;
    struct batch batches[MAX_BATCHES];
    struct probe probes[MAX_PROBES];
};

ebb_status ebb_verifier_open(const struct driver *driver, bool fill_whole, struct verifier **out)
{
    struct verifier *verifier = ebb_host_alloc(1, sizeof *verifier);
    void *pinned;

    if (!verifier)
        return ebb_fail_host();
    cu_result result = driver->host_alloc(&pinned, (size_t)MAX_PROBES * WORD,
                                          CU_HOST_PORTABLE | CU_HOST_DEVICE_MAP);
    if (result != CU_OK) {
        free(verifier);
        return ebb_driver_fail(driver, result, "cuMemHostAlloc");
    }
    verifier->driver = driver;
    verifier->fill_whole = fill_whole;
    verifier->arrived = pinned;
    *out = verifier;
    return EBB_OK;
}

void ebb_verifier_close(struct verifier *verifier)
{
    if (!verifier)
        return;
    for (size_t i = 0; i < MAX_BATCHES && verifier->batches[i].event; i++)
        verifier->driver->event_destroy(verifier->batches[i].event);
    verifier->driver->host_free(verifier->arrived);
    tdestroy(verifier->spans, free);
    free(verifier);
}

/* ---- Addresses ---- */

/* Spans that overlap compare equal. */
static int compare_spans(const void *left, const void *right)
{
    const struct span *a = left;
    const struct span *b = right;

    return (a->start >= b->end) - (b->start >= a->end);
}

static struct span span_of(const struct traced_block *block)
{
    uintptr_t start = (uintptr_t)block->memory;

    return (struct span){.start = start, .end = start + block->bytes, .line = block->line};
}

static ebb_status claim_addresses(struct verifier *verifier, const struct traced_block *block)
{
    struct span *span = ebb_host_alloc(1, sizeof *span);

    if (!span)
        return ebb_fail_host();
    *span = span_of(block);
    struct span **found = tsearch(span, &verifier->spans, compare_spans);
    if (found && *found == span)
        return EBB_OK;
    free(span);
    if (!found)
        return ebb_fail_host();
    return ebb_fail(EBB_ERR_CORRUPT, "the block overlaps the live one from line %llu",
                    (unsigned long long)(*found)->line);
}

static void release_addresses(struct verifier *verifier, const struct traced_block *block)
{
    struct span key = span_of(block);
    struct span **found = tfind(&key, &verifier->spans, compare_spans);
    struct span *span = found ? *found : NULL;

    tdelete(&key, &verifier->spans, compare_spans);
    free(span);
}

/* ---- The pattern ---- */

/* Differs for any two of 2^32 blocks in a row. A block below one word repeats a byte. */
static uint32_t pattern_of(const struct traced_block *block)
{
    uint32_t word = (uint32_t)block->serial * 0x9e3779b1U;

    return block->bytes < WORD ? (word >> 24) * 0x01010101U : word;
}

/* The first word, that at each multiple of the stride, and the last; then SIZE_MAX. */
static size_t next_probe(const struct traced_block *block, size_t offset)
{
    uintptr_t base = (uintptr_t)block->memory;
    size_t last = round_down(max_size(block->bytes, WORD), WORD) - WORD;

    if (offset == last)
        return SIZE_MAX;
    return min_size(align_up(base + offset + 1, PROBE_STRIDE) - base, last);
}

ebb_status ebb_verifier_write(struct verifier *verifier, const struct traced_block *block)
{
    const struct driver *driver = verifier->driver;
    cu_ptr base = (uintptr_t)block->memory;
    uint32_t pattern = pattern_of(block);
    cu_result result = CU_OK;

    EBB_TRY(claim_addresses(verifier, block));
    if (block->bytes < WORD)
        result = driver->fill8(base, (unsigned char)pattern, block->bytes, block->stream);
    else if (verifier->fill_whole)
        result = driver->fill32(base, pattern, block->bytes / WORD, block->stream);
    else
        for (size_t at = 0; at != SIZE_MAX && result == CU_OK; at = next_probe(block, at))
            result = driver->fill32(base + at, pattern, 1, block->stream);
    return ebb_driver_status(driver, result, "cuMemsetAsync");
}

/* ---- Reading back ---- */

static ebb_status compare_up_to(struct verifier *verifier, uint64_t end)
{
    while (verifier->probes_checked < end) {
        size_t slot = verifier->probes_checked++ % MAX_PROBES;
        const struct probe *probe = &verifier->probes[slot];

        if (memcmp(&verifier->arrived[slot], &probe->expected, probe->length) != 0)
            return ebb_fail(EBB_ERR_CORRUPT,
                            "the block from line %llu was overwritten: at offset %zu it held "
                            "0x%08x, not 0x%08x",
                            (unsigned long long)probe->line, probe->offset, verifier->arrived[slot],
                            probe->expected);
    }
    return EBB_OK;
}

/* Compares the batches that have arrived, and waits until at most `may_remain` have not. */
static ebb_status check_batches(struct verifier *verifier, uint64_t may_remain)
{
    const struct driver *driver = verifier->driver;
    struct wait wait = {
        .now_ns = driver->now_ns, .sleep_ns = driver->sleep_ns, .timeout_ns = 60 * SECOND};

    while (verifier->batches_checked < verifier->batches_queued) {
        const struct batch *batch = &verifier->batches[verifier->batches_checked % MAX_BATCHES];
        cu_result result = driver->event_query(batch->event);

        if (result != CU_ERR_NOT_READY) {
            EBB_TRY(ebb_driver_status(driver, result, "cuEventQuery"));
            EBB_TRY(compare_up_to(verifier, batch->end));
            verifier->batches_checked++;
        } else if (verifier->batches_queued - verifier->batches_checked > may_remain) {
            EBB_TRY(ebb_wait_pause(&wait, "the patterns to be read back"));
        } else {
            break;
        }
    }
    return EBB_OK;
}

/* Also makes room in both rings for a whole further batch. */
static ebb_status close_batch(struct verifier *verifier)
{
    const struct driver *driver = verifier->driver;
    struct batch *batch = &verifier->batches[verifier->batches_queued % MAX_BATCHES];

    if (verifier->probes_batched == verifier->probes_queued)
        return EBB_OK;
    if (!batch->event)
        EBB_TRY(ebb_driver_status(driver, driver->event_create(&batch->event, CU_EVENT_NO_TIMING),
                                  "cuEventCreate"));
    EBB_TRY(ebb_driver_status(driver, driver->event_record(batch->event, verifier->open_stream),
                              "cuEventRecord"));
    batch->end = verifier->probes_batched = verifier->probes_queued;
    verifier->batches_queued++;
    EBB_TRY(check_batches(verifier, MAX_BATCHES - 1));
    while (verifier->probes_queued - verifier->probes_checked > MAX_PROBES - BATCH_PROBES)
        EBB_TRY(check_batches(verifier, verifier->batches_queued - verifier->batches_checked - 1));
    return EBB_OK;
}

ebb_status ebb_verifier_read(struct verifier *verifier, const struct traced_block *block,
                             cu_stream stream)
{
    const struct driver *driver = verifier->driver;

    release_addresses(verifier, block);
    for (size_t at = 0; at != SIZE_MAX; at = next_probe(block, at)) {
        if (stream != verifier->open_stream ||
            verifier->probes_queued - verifier->probes_batched == BATCH_PROBES)
            EBB_TRY(close_batch(verifier));
        verifier->open_stream = stream;

        size_t slot = verifier->probes_queued % MAX_PROBES;
        struct probe *probe = &verifier->probes[slot];
        *probe = (struct probe){.line = block->line,
                                .offset = at,
                                .expected = pattern_of(block),
                                .length = (uint32_t)min_size(block->bytes, WORD)};
        verifier->arrived[slot] = ~probe->expected;
        cu_result result = driver->copy((uintptr_t)&verifier->arrived[slot],
                                        (uintptr_t)block->memory + at, probe->length, stream);
        EBB_TRY(ebb_driver_status(driver, result, "cuMemcpyAsync"));
        verifier->probes_queued++;
    }
    return EBB_OK;
}

ebb_status ebb_verifier_drain(struct verifier *verifier, uint64_t *words_checked)
{
    EBB_TRY(close_batch(verifier));
    EBB_TRY(check_batches(verifier, 0));
    *words_checked = verifier->probes_checked;
    return EBB_OK;
}

/* Finds the stream that a request had better wait for than grow. See policy/pacing.h. */
#include "pool/policy/pacing.h"
#include "pool/pool.h"

static struct queued_work work_of(const struct stream *stream)
{
    return (struct queued_work){stream->oldest_pending, stream->latest_sealed_free};
}

static size_t allowance_of(const struct request *request)
{
    const ebb_pool *pool = request->pool;
    const struct counts *now = &pool->blocks.ledger.now;
    size_t need = max_size(pool->blocks.ledger.recent_need, now->live_bytes + request->bytes);

    return ebb_pacing_allowance(sub_or_zero(need, now->asleep_bytes), pool->backing.held_bytes,
                                pool->device.total_bytes);
}

void ebb_request_pace(struct request *request, size_t *budget)
{
    ebb_pool *pool = request->pool;
    size_t allowance = allowance_of(request);
    struct pacing pacing = {0};

    if (!request->may_pace ||
        !pacing_binds(allowance, *budget, request->span, pool->config.chunk_bytes))
        return;
    EACH_STREAM(stream, &pool->streams)
        if (stream_is_moving(stream))
            ebb_pacing_note_stream(&pacing, work_of(stream));
    EACH_STREAM(stream, &pool->streams) {
        struct queued_work work = work_of(stream);

        if (request_may_await(request, stream) && ebb_pacing_prefers(&pacing, work) &&
            ebb_pending_bytes(pool, stream, request->scope) + allowance >= request->span) {
            pacing_choose(&pacing, work);
            request->paced_by = stream;
            *budget = allowance;
        }
    }
}

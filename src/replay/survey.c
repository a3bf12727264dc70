#include "replay/survey.h"

#include "base/host.h"

#include <stdlib.h>

static ebb_status find_device(struct survey *survey, int ordinal, struct device_survey **out)
{
    if (!survey->devices[ordinal])
        survey->devices[ordinal] = ebb_host_alloc(1, sizeof **out);
    *out = survey->devices[ordinal];
    return *out ? EBB_OK : ebb_fail_host();
}

static ebb_status take_event(struct survey *survey, const struct trace_event *event)
{
    struct device_survey *device;
    struct traced_block block;

    EBB_TRY(find_device(survey, event->device, &device));
    ebb_status status = ebb_replay_step(&survey->replay, event, &block);
    const struct lane *lane = survey->replay.lanes[event->device];
    /* The rest of the trace still has to tell the need. */
    if (status == EBB_ERR_NO_MEMORY && lane && device->misfit.action == TRACE_END) {
        device->misfit = *event;
        EBB_TRY(ebb_pool_set_limit(lane->pool, EBB_NO_LIMIT));
        status = ebb_replay_step(&survey->replay, event, &block);
    }
    EBB_TRY(status);
    return ebb_profile_add(&device->profile, lane, event, &block);
}

ebb_status ebb_survey_run(struct survey *survey, struct byte_source source,
                          const struct replay_options *options)
{
    struct replay *replay = &survey->replay;
    struct device_survey *device;
    struct trace_event event;

    *survey = (struct survey){0};
    EBB_TRY(ebb_trace_open(source, &survey->reader));
    EBB_TRY(ebb_replay_open(replay, options));
    for (;;) {
        EBB_TRY(ebb_trace_next(survey->reader, &event));
        if (event.action == TRACE_END)
            break;
        EBB_TRY(take_event(survey, &event));
    }
    if (replay->lane_end == 0)
        EBB_TRY(find_device(survey, 0, &device));
    for (int i = 0; i < replay->lane_end; i++) {
        if (replay->lanes[i]) {
            ebb_profile_finish(&survey->devices[i]->profile, replay->lanes[i]);
            survey->devices[i]->never_freed_blocks = replay->lanes[i]->blocks.count;
        }
    }
    EBB_TRY(ebb_replay_end_loop(replay));
    return ebb_replay_finish(replay);
}

void ebb_survey_close(struct survey *survey)
{
    ebb_replay_close(&survey->replay);
    ebb_trace_close(survey->reader);
    for (int i = 0; i < EBB_MAX_DEVICES; i++)
        free(survey->devices[i]);
}

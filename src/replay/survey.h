/* A whole trace replayed on the emulator and profiled: the facts of `ebballoc report`. */
#ifndef EBB_REPLAY_SURVEY_H
#define EBB_REPLAY_SURVEY_H

#include "replay/profile.h"
#include "replay/replay.h"

struct device_survey {
    struct profile profile;
    size_t never_freed_blocks;
    /* The first request that did not fit the limit, which was then lifted; or TRACE_END. */
    struct trace_event misfit;
};

struct survey {
    struct trace_reader *reader;
    struct replay replay;
    struct device_survey *devices[EBB_MAX_DEVICES]; /* where `replay` has a lane */
};

/* On failure, too, the survey needs ebb_survey_close. */
ebb_status ebb_survey_run(struct survey *survey, struct byte_source source,
                          const struct replay_options *options);
void ebb_survey_close(struct survey *survey);

#endif

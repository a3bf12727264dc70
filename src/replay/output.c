#include "replay/output.h"

#include "base/size.h"

#include <inttypes.h>
#include <stdio.h>

static void print_bytes(const char *label, int64_t bytes, size_t need)
{
    printf("%-22s %12.1f MiB", label, (double)bytes / (double)MIB);
    if (need)
        printf("   %.3f x need", (double)bytes / (double)need);
    printf("\n");
}

static void print_count(const char *label, uint64_t count)
{
    printf("%-22s %12" PRIu64 "\n", label, count);
}

static void print_lane(const struct lane *lane, uint64_t loops)
{
    const struct lane_result *result = &lane->result;
    const ebb_stats *stats = &result->stats;

    print_bytes("need", (int64_t)stats->need_bytes, 0);
    print_bytes("peak held", (int64_t)stats->peak_held_bytes, stats->need_bytes);
    if (loops > 1) {
        print_bytes("  in the first loop", (int64_t)result->first_loop_held_bytes,
                    stats->need_bytes);
        print_bytes("  in the last loop", (int64_t)result->last_loop_held_bytes, stats->need_bytes);
    }
    if (lane->on_gpu)
        print_bytes("  by the driver's count", result->driver_bytes_at_peak, stats->need_bytes);
    print_bytes("held after trim", (int64_t)result->held_after_trim_bytes, 0);
    if (lane->on_gpu)
        print_bytes("  by the driver's count", result->driver_bytes_after_trim, 0);
    print_count("allocations", stats->allocations);
    print_count("create calls", stats->create_calls);
    print_count("map calls", stats->map_calls);
    print_count("set-access calls", stats->set_access_calls);
    print_count("unmap calls", stats->unmap_calls);
    print_count("release calls", stats->release_calls);
    print_count("moved chunks", stats->moved_chunks);
    print_count("stream waits", stats->stream_waits);
    print_count("host waits", stats->host_waits);
    if (result->verified_bytes)
        print_bytes("verified", (int64_t)result->verified_bytes, 0);
}

void ebb_print_table(const struct replay *replay, uint64_t loops)
{
    for (int device = 0; device < replay->lane_end; device++) {
        const struct lane *lane = replay->lanes[device];
        char name[128] = "no GPU was used";

        if (!lane)
            continue;
        if (lane->on_gpu && replay->driver->device_name(name, sizeof name, device) != CU_OK)
            name[0] = '\0';
        printf("device %d, driver %s (%s), chunks of %s\n", device,
               lane->on_gpu ? "cuda" : "emulated", name,
               ebb_size_text(lane->result.stats.chunk_bytes).text);
        print_lane(lane, loops);
    }
}

static void print_members(const struct lane *lane, int device)
{
    const struct lane_result *result = &lane->result;

    printf("\"device\": %d", device);
#define MEMBER(holder, name) printf(", \"" #name "\": %" PRId64, (int64_t)(holder).name)
    MEMBER(result->stats, need_bytes);
    MEMBER(result->stats, peak_held_bytes);
    MEMBER(*result, held_after_trim_bytes);
    MEMBER(*result, first_loop_held_bytes);
    MEMBER(*result, last_loop_held_bytes);
    MEMBER(result->stats, chunk_bytes);
    MEMBER(result->stats, allocations);
    MEMBER(result->stats, create_calls);
    MEMBER(result->stats, map_calls);
    MEMBER(result->stats, set_access_calls);
    MEMBER(result->stats, unmap_calls);
    MEMBER(result->stats, release_calls);
    MEMBER(result->stats, moved_chunks);
    MEMBER(result->stats, stream_waits);
    MEMBER(result->stats, host_waits);
    MEMBER(*result, verified_bytes);
    if (lane->on_gpu) {
        MEMBER(*result, driver_bytes_at_peak);
        MEMBER(*result, driver_bytes_after_trim);
    }
#undef MEMBER
}

static int neediest_device(const struct replay *replay)
{
    int best = replay->lane_end - 1;

    for (int device = best - 1; device >= 0; device--)
        if (replay->lanes[device] && replay->lanes[device]->result.stats.need_bytes >=
                                         replay->lanes[best]->result.stats.need_bytes)
            best = device;
    return best;
}

void ebb_print_json(const struct replay *replay, uint64_t loops)
{
    int neediest = neediest_device(replay);
    const char *separator = "";

    printf("{\"driver\": \"%s\", \"loops\": %" PRIu64 ", \"events\": %" PRIu64 ", ",
           replay->options.on_gpu ? "cuda" : "emulated", loops, replay->events);
    print_members(replay->lanes[neediest], neediest);
    printf(", \"devices\": [");
    for (int device = 0; device < replay->lane_end; device++) {
        if (!replay->lanes[device])
            continue;
        printf("%s{", separator);
        print_members(replay->lanes[device], device);
        printf("}");
        separator = ", ";
    }
    printf("]}\n");
}

/* The emulator's life: its start, its threads, and what a fork leaves of it. */
#include "base/background.h"
#include "base/status.h"
#include "emulator/state.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POLL_INTERVAL (100 * MICROSECOND)

struct emulator ebb_emu;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static enum { STOPPED, RUNNING, INHERITED } phase;
static uint64_t generation;
static struct driver table;
static pthread_key_t thread_exit_key;

/* A parent's objects may be half changed, so its child keeps them and never frees them. */
static struct list *volatile inherited_heap;

/* On the real clock, this thread runs work and destructors while the program makes no call. */
static struct {
    struct background thread;
    uint64_t wakes_ns; /* 0 while it is awake */
} worker;

void ebb_emu_lock(void)
{
    pthread_mutex_lock(&lock);
}

void ebb_emu_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

cu_result ebb_emu_state(void)
{
    if (phase == INHERITED)
        ebb_emu_violate("a forked child called its parent's driver");
    return phase == RUNNING ? CU_OK : CU_ERR_NOT_INITIALIZED;
}

struct thread_state *ebb_emu_thread(void)
{
    static _Thread_local struct thread_state state;

    if (state.generation != generation) {
        state = (struct thread_state){.generation = generation, .id = ++ebb_emu.last_id};
        pthread_setspecific(thread_exit_key, &state);
    }
    return &state;
}

static void retire_own_streams(void *thread_state)
{
    const struct thread_state *state = thread_state;

    ebb_emu_lock();
    if (phase == RUNNING && state->generation == generation)
        for (size_t i = 0; i < MAX_DEVICES; i++)
            if (state->own[i].stream && state->own[i].stream->id == state->own[i].id)
                ebb_emu_stream_retire(state->own[i].stream);
    ebb_emu_unlock();
}

void ebb_emu_violate(const char *format, ...)
{
    va_list arguments;

    if (ebb_emu.violation[0])
        return;
    va_start(arguments, format);
    (void)vsnprintf(ebb_emu.violation, sizeof ebb_emu.violation, format, arguments);
    va_end(arguments);
}

static uint64_t worker_deadline(void)
{
    if (phase != RUNNING || ebb_emu.config.manual_clock)
        return EBB_NEVER;
    uint64_t due = min_size(ebb_emu.next_due_ns, ebb_emu_destructor_due());
    return ebb_emu.polling ? min_size(due, ebb_clock_now() + POLL_INTERVAL) : due;
}

static uint64_t work_in_background(void *unused)
{
    (void)unused;
    ebb_emu_lock();
    worker.wakes_ns = 0;
    if (phase == RUNNING && !ebb_emu.config.manual_clock) {
        ebb_emu_catch_up();
        ebb_emu_run_destructors();
    }
    uint64_t deadline = worker.wakes_ns = worker_deadline();
    ebb_emu_unlock();
    return deadline == EBB_NEVER ? BACKGROUND_UNTIL_WOKEN : sub_or_zero(deadline, ebb_clock_now());
}

void ebb_emu_wake_worker(void)
{
    uint64_t deadline = worker_deadline();

    if (deadline == EBB_NEVER)
        return;
    if (!worker.thread.running)
        (void)ebb_background_start(&worker.thread, "ebb-emulator", work_in_background, NULL, 0);
    else if (deadline < worker.wakes_ns)
        ebb_background_wake(&worker.thread);
}

/* There is no handler before the fork: it could not order its lock with those of our callers. */
static void in_forked_child(void)
{
    pthread_mutex_init(&lock, NULL);
    worker.thread = (struct background){0};
    ebb_emu_arena_close();
    ebb_emu_card_close();
    if (phase == RUNNING) {
        phase = INHERITED;
        inherited_heap = ebb_emu.heap.next;
    }
}

static void set_up_process(void)
{
    pthread_key_create(&thread_exit_key, retire_own_streams);
    pthread_atfork(NULL, NULL, in_forked_child);
}

static void fill_table(void)
{
#define FILL(member, symbol, parameters) .member = ebb_emu_##member,
    table = (struct driver){
        .name = "emulated", .now_ns = ebb_emu_now, .sleep_ns = ebb_emu_sleep, EMU_ALL_CALLS(FILL)};
    table.card_processes = ebb_emu_card_processes;
    if (ebb_emu.config.no_context_events) {
#define OMIT(member, symbol, parameters) table.member = NULL;
        EBB_DRIVER_OPTIONAL_CALLS(OMIT)
    }
}

/* Leaves `*value` alone if the variable is unset or empty. */
static ebb_status read_number(const char *name, uint64_t min, uint64_t max, uint64_t *value)
{
    const char *text = getenv(name);

    if (!text || !*text)
        return EBB_OK;
    if (!ebb_parse_quantity(text, &(struct unit){"", 1}, 1, max, value) || *value < min)
        return ebb_fail(EBB_ERR_INVALID, "%s is \"%.40s\": give a number from %llu to %llu", name,
                        text, (unsigned long long)min, (unsigned long long)max);
    return EBB_OK;
}

static ebb_status read_machine(enum emulated_machine *machine)
{
    static const char *const names[MACHINE_COUNT] = {
        "usual", "integrated", "wsl2", "container", "few-peers", "pcie", "busy",
    };
    const char *name = getenv("EBB_EMULATED_MACHINE");

    if (*machine || !name || !*name)
        return EBB_OK;
    for (; *machine < MACHINE_COUNT; ++*machine)
        if (strcmp(name, names[*machine]) == 0)
            return EBB_OK;
    ebb_set_error("EBB_EMULATED_MACHINE is \"%.40s\": give one of", name);
    for (size_t i = 0; i < MACHINE_COUNT; i++)
        ebb_append_error("%s %s", i ? "," : "", names[i]);
    return EBB_ERR_INVALID;
}

static ebb_status complete_config(struct emulator_config *config)
{
    const char *capacity = getenv("EBB_EMULATED_CAPACITY");
    uint64_t devices = 1;
    uint64_t lag_ms = 0;
    uint64_t fabric = 0;
    uint64_t objects = 0;

    EBB_TRY(read_number("EBB_EMULATED_DEVICES", 1, MAX_DEVICES, &devices));
    EBB_TRY(read_number("EBB_EMULATED_LAG_MS", 0, UINT32_MAX, &lag_ms));
    EBB_TRY(read_number("EBB_EMULATED_FABRIC", 0, 1, &fabric));
    EBB_TRY(read_number("EBB_EMULATED_MULTICAST", 0, UINT32_MAX, &objects));
    EBB_TRY(read_machine(&config->machine));
    if (!config->capacity_bytes) {
        config->capacity_bytes = 80 * GIB;
        if (capacity && *capacity && ebb_parse_size(capacity, &config->capacity_bytes) != EBB_OK)
            return ebb_fail(EBB_ERR_INVALID, "EBB_EMULATED_CAPACITY: %s", ebb_last_error());
    }
    if (!config->device_count)
        config->device_count = (int)devices;
    if (config->device_count < 1 || config->device_count > MAX_DEVICES)
        return ebb_fail(EBB_ERR_INVALID, "the emulator has 1 to %d devices", MAX_DEVICES);
    if (!config->lag_ns)
        config->lag_ns = ms_to_ns(lag_ms);
    if (!config->host_capacity_bytes)
        config->host_capacity_bytes = 128 * GIB;
    if (!config->multicast_objects)
        config->multicast_objects = (unsigned)objects;
    if (!config->card)
        config->card = getenv("EBB_EMULATED_CARD");
    config->fabric_handles |= fabric;
    return EBB_OK;
}

static ebb_status start(struct emulator_config config)
{
    EBB_TRY(complete_config(&config));
    if (phase == RUNNING) {
        ebb_emu_unreserve_all();
        ebb_emu_free_all();
        ebb_emu_arena_close();
    }
    phase = STOPPED;
    ebb_emu_card_close();
    if (config.card && *config.card)
        EBB_TRY(ebb_emu_card_open(config.card));
    if (!ebb_emu_arena_open())
        return ebb_fail(errno == EMFILE ? EBB_ERR_NO_DESCRIPTORS : EBB_ERR_IO,
                        "the emulator cannot make its memory file: %s", strerror(errno));

    ebb_emu = (struct emulator){.config = config, .next_due_ns = EBB_NEVER};
    list_init(&ebb_emu.heap);
    list_init(&ebb_emu.shared_memory);
    list_init(&ebb_emu.bindings);
    list_init(&ebb_emu.busy);
    list_init(&ebb_emu.captures);
    list_init(&ebb_emu.doomed);
    for (int device = 0; device < config.device_count; device++)
        ebb_emu.devices[device].device = device;
    ebb_emu_clock_reset();
    fill_table();
    generation++;
    phase = RUNNING;
    return EBB_OK;
}

static ebb_status open_driver(struct emulator_config config, bool afresh, const struct driver **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_up_process);
    ebb_emu_lock();
    ebb_status status = afresh || phase != RUNNING ? start(config) : EBB_OK;
    ebb_emu_unlock();
    if (out)
        *out = status == EBB_OK ? &table : NULL;
    return status;
}

ebb_status ebb_emulator_driver(const struct driver **out)
{
    return open_driver((struct emulator_config){0}, false, out);
}

ebb_status ebb_emulator_reset(const struct emulator_config *config, const struct driver **out)
{
    return open_driver(config ? *config : (struct emulator_config){0}, true, out);
}

const char *ebb_emulator_violation(void)
{
    ebb_emu_lock();
    const char *violation = ebb_emu.violation[0] ? ebb_emu.violation : NULL;
    ebb_emu_unlock();
    return violation;
}

void ebb_emulator_forgive(void)
{
    ebb_emu_lock();
    ebb_emu.violation[0] = '\0';
    ebb_emu_unlock();
}

enum emulated_machine ebb_emulator_machine(void)
{
    ebb_emu_lock();
    enum emulated_machine machine = ebb_emu.config.machine;
    ebb_emu_unlock();
    return machine;
}

size_t ebb_emulator_host_room(void)
{
    ebb_emu_lock();
    size_t room = ebb_emu.config.host_capacity_bytes - ebb_emu.host_used_bytes;
    ebb_emu_unlock();
    return room;
}

struct emulator_census ebb_emulator_census(void)
{
    ebb_emu_lock();
    struct emulator_census census = ebb_emu.census;
    ebb_emu_unlock();
    return census;
}

#include "share/mirror.h"

#include "base/clock.h"
#include "base/host.h"

#include <stdlib.h>

/* Unused mirrors cost only addresses, and time in each search. */
enum { MAX_UNUSED_MIRRORS = 1024 };

/* A smaller import loses its access in under a millisecond, and so does at once. */
enum { LINGER_FROM_CHUNKS = 8, LINGER_MS = 20 };

struct slot {
    uint64_t id; /* of its chunk; 0 once that is unmapped */
    cu_ptr addr;
    size_t bytes;
    size_t users;
    uint64_t devices; /* a bit for each with access */
    uint64_t closed_ns;
};

struct mirror {
    struct list link;
    struct device device; /* a copy with a reference of its own, as it may outlive the pool */
    struct view view;
    size_t users;
    size_t count;
    struct slot slots[];
};

void ebb_mirrors_init(struct mirrors *mirrors)
{
    *mirrors = (struct mirrors){0};
    pthread_mutex_init(&mirrors->lock, NULL);
    list_init(&mirrors->list);
}

/* ---- These need the lock ---- */

static struct view view_of(const struct mirror *mirror, size_t first, size_t count)
{
    const struct slot *last = &mirror->slots[first + count - 1];

    return (struct view){.device = &mirror->device,
                         .access = mirror->view.access,
                         .base = mirror->slots[first].addr,
                         .bytes = last->addr + last->bytes - mirror->slots[first].addr};
}

static ebb_status unmap(struct mirror *mirror, size_t index)
{
    struct view part = view_of(mirror, index, 1);

    if (mirror->slots[index].id)
        EBB_TRY(ebb_view_close(&part));
    mirror->slots[index].id = 0;
    return EBB_OK;
}

static ebb_status revoke_access(struct mirror *mirror, size_t index)
{
    struct view part = view_of(mirror, index, 1);
    uint64_t *devices = &mirror->slots[index].devices;

    part.access = CU_ACCESS_NONE;
    for (; *devices; *devices &= *devices - 1)
        EBB_TRY(ebb_view_grant(&part, __builtin_ctzll(*devices)));
    return EBB_OK;
}

static ebb_status grant(const struct mirror_use *use, int ordinal)
{
    struct slot *slots = use->mirror->slots + use->first;
    struct view part = view_of(use->mirror, use->first, use->count);
    uint64_t device = (uint64_t)1 << ordinal;
    uint64_t had = device;

    for (size_t i = 0; i < use->count; i++)
        had &= slots[i].devices;
    if (!had)
        EBB_TRY(ebb_view_grant(&part, ordinal));
    for (size_t i = 0; i < use->count; i++)
        slots[i].devices |= device;
    return EBB_OK;
}

static void destroy(struct mirror *mirror)
{
    (void)ebb_view_close(&mirror->view);
    ebb_device_close(&mirror->device);
    free(mirror);
}

static void destroy_if_empty(struct mirror *mirror)
{
    for (size_t i = 0; i < mirror->count; i++)
        if (mirror->slots[i].id || mirror->slots[i].users)
            return;
    list_remove(&mirror->link);
    destroy(mirror);
}

static bool trim(struct mirror *mirror)
{
    bool is_done = true;

    for (size_t i = 0; i < mirror->count; i++)
        if (!mirror->slots[i].users)
            is_done &= unmap(mirror, i) == EBB_OK;
    destroy_if_empty(mirror);
    return is_done;
}

/* Returns whether any access is left to end. */
static bool revoke_lingering(struct mirror *mirror)
{
    uint64_t now = ebb_clock_now();
    bool lingers = false;

    for (size_t i = 0; i < mirror->count; i++) {
        const struct slot *slot = &mirror->slots[i];

        if (slot->id && slot->devices && !slot->users)
            lingers |= now - slot->closed_ns < LINGER_MS * MILLISECOND ||
                       (revoke_access(mirror, i) != EBB_OK && unmap(mirror, i) != EBB_OK);
    }
    destroy_if_empty(mirror);
    return lingers;
}

static void trim_oldest(struct mirrors *mirrors)
{
    size_t unused = 0;

    LIST_EACH(struct mirror, mirror, &mirrors->list, link)
        unused += !mirror->users;
    LIST_EACH(struct mirror, mirror, &mirrors->list, link)
        if (!mirror->users && unused-- > MAX_UNUSED_MIRRORS)
            trim(mirror);
}

/* A mirror that has these chunks side by side, and is like `model` unless that is NULL. */
static bool find(struct mirrors *mirrors, const struct view *model, const struct chunk_name *chunks,
                 size_t count, struct mirror_use *out)
{
    LIST_EACH(struct mirror, mirror, &mirrors->list, link) {
        if (model && (mirror->device.ordinal != model->device->ordinal ||
                      mirror->view.access != model->access))
            continue;
        for (size_t first = 0; first + count <= mirror->count; first++) {
            size_t alike = 0;

            while (alike < count && mirror->slots[first + alike].id == chunks[alike].id)
                alike++;
            if (alike == count) {
                *out = (struct mirror_use){mirror, first, count, mirror->slots[first].addr};
                return true;
            }
        }
    }
    return false;
}

static void count_use(const struct mirror_use *use, int change)
{
    use->mirror->users += (size_t)change;
    for (size_t i = 0; i < use->count; i++)
        use->mirror->slots[use->first + i].users += (size_t)change;
}

static ebb_status enter(struct mirrors *mirrors, const struct mirror_use *use)
{
    ebb_status status = grant(use, use->mirror->device.ordinal);

    if (status != EBB_OK) {
        trim(use->mirror);
        return status;
    }
    count_use(use, 1);
    list_remove(&use->mirror->link);
    list_append(&mirrors->list, &use->mirror->link);
    return EBB_OK;
}

/* ---- These take it ---- */

/* Maps the next chunk from another mirror, or else counts how many in a row none has. */
static size_t copy_known(struct mirrors *mirrors, struct view *view,
                         const struct chunk_name *chunks, size_t count)
{
    struct mirror_use known;
    size_t unknown = 0;

    pthread_mutex_lock(&mirrors->lock);
    if (!find(mirrors, NULL, chunks, 1, &known) ||
        ebb_view_add_alias(view, known.base, chunks->bytes) != EBB_OK)
        for (unknown = 1; unknown < count && unknown < MAX_PASSED_DESCRIPTORS &&
                          !find(mirrors, NULL, chunks + unknown, 1, &known);)
            unknown++;
    pthread_mutex_unlock(&mirrors->lock);
    return unknown;
}

static ebb_status fill(struct mirrors *mirrors, struct mirror *mirror, struct client *client,
                       const struct chunk_name *chunks)
{
    struct view *view = &mirror->view;

    EBB_TRY(ebb_view_reserve(view, client->ticket->chunks_bytes));
    for (size_t next = 0; next < mirror->count;) {
        size_t unknown = copy_known(mirrors, view, chunks + next, mirror->count - next);

        if (unknown)
            EBB_TRY(ebb_view_fetch(view, client, &next, unknown));
        else
            next++;
    }
    for (size_t i = 0, offset = 0; i < mirror->count; offset += chunks[i++].bytes)
        mirror->slots[i] = (struct slot){
            .id = chunks[i].id, .addr = view->base + offset, .bytes = chunks[i].bytes};
    /* From here on the slots say what is mapped. */
    view->bytes = 0;
    return EBB_OK;
}

static ebb_status retain_device(struct mirror *mirror, const struct view *model)
{
    const struct driver *driver = model->device->driver;

    mirror->device = *model->device;
    mirror->view = (struct view){.device = &mirror->device, .access = model->access};
    return ebb_driver_status(
        driver, driver->primary_retain(&mirror->device.context, mirror->device.ordinal),
        "cuDevicePrimaryCtxRetain");
}

ebb_status ebb_mirror_open(struct mirrors *mirrors, const struct view *model, struct client *client,
                           const struct chunk_name *chunks, struct mirror_use *out)
{
    size_t count = client->ticket->chunk_count;

    pthread_mutex_lock(&mirrors->lock);
    bool reused = find(mirrors, model, chunks, count, out) && enter(mirrors, out) == EBB_OK;
    pthread_mutex_unlock(&mirrors->lock);
    if (reused)
        return EBB_OK;

    struct mirror *mirror = ebb_host_alloc(1, sizeof *mirror + count * sizeof(struct slot));
    if (!mirror)
        return ebb_fail_host();
    mirror->count = count;
    ebb_status status = retain_device(mirror, model);
    if (status != EBB_OK) {
        free(mirror);
        return status;
    }
    if ((status = fill(mirrors, mirror, client, chunks)) != EBB_OK) {
        destroy(mirror);
        return status;
    }
    *out = (struct mirror_use){mirror, 0, count, mirror->view.base};
    pthread_mutex_lock(&mirrors->lock);
    trim_oldest(mirrors);
    list_append(&mirrors->list, &mirror->link);
    status = enter(mirrors, out);
    pthread_mutex_unlock(&mirrors->lock);
    return status;
}

ebb_status ebb_mirror_grant(struct mirrors *mirrors, const struct mirror_use *use, int ordinal)
{
    pthread_mutex_lock(&mirrors->lock);
    ebb_status status = grant(use, ordinal);
    pthread_mutex_unlock(&mirrors->lock);
    return status;
}

ebb_status ebb_mirror_close(struct mirrors *mirrors, const struct mirror_use *use,
                            struct poller *keeper)
{
    struct mirror *mirror = use->mirror;
    ebb_status status = EBB_OK;

    pthread_mutex_lock(&mirrors->lock);
    uint64_t now = ebb_clock_now();
    bool keep = keeper && !mirrors->exporter_gone;
    bool lingers = keep && use->count >= LINGER_FROM_CHUNKS;
    for (size_t i = use->first; status == EBB_OK && i < use->first + use->count; i++) {
        mirror->slots[i].closed_ns = now;
        if (mirror->slots[i].users == 1 && !lingers &&
            (!keep || revoke_access(mirror, i) != EBB_OK))
            status = unmap(mirror, i);
    }
    if (status == EBB_OK) {
        count_use(use, -1);
        destroy_if_empty(mirror);
    }
    if (lingers && !mirrors->lingers)
        ebb_poller_wake(keeper);
    mirrors->lingers |= lingers;
    pthread_mutex_unlock(&mirrors->lock);
    return status;
}

int ebb_mirrors_revoke(struct mirrors *mirrors)
{
    bool lingers = false;

    pthread_mutex_lock(&mirrors->lock);
    LIST_EACH(struct mirror, mirror, &mirrors->list, link)
        lingers |= revoke_lingering(mirror);
    mirrors->lingers = lingers;
    pthread_mutex_unlock(&mirrors->lock);
    return lingers ? LINGER_MS : POLLER_UNTIL_WOKEN;
}

bool ebb_mirrors_trim(struct mirrors *mirrors, bool exporter_gone)
{
    bool is_done = true;

    pthread_mutex_lock(&mirrors->lock);
    mirrors->exporter_gone |= exporter_gone;
    LIST_EACH(struct mirror, mirror, &mirrors->list, link)
        is_done &= trim(mirror);
    pthread_mutex_unlock(&mirrors->lock);
    return is_done;
}

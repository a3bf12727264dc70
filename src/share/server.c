#include "share/server.h"

#include "share/descriptors.h"
#include "share/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/eventfd.h>

/* A caller that is slower with its request is dropped, and calls again. */
enum { REQUEST_PATIENCE_MS = 200 };

static struct server {
    pthread_mutex_t lifetime_lock; /* starting and stopping; taken first */
    pthread_mutex_t offers_lock;
    struct list offers;
    struct token name;
    int listener;
    int spare; /* given up to tell an importer that there are no more */
    struct poller poller;
} server;

static pthread_once_t server_once = PTHREAD_ONCE_INIT;

static void forget_everything(void)
{
    server = (struct server){.listener = -1, .spare = -1};
    pthread_mutex_init(&server.lifetime_lock, NULL);
    pthread_mutex_init(&server.offers_lock, NULL);
    list_init(&server.offers);
}

static void set_up(void)
{
    forget_everything();
    pthread_atfork(NULL, NULL, forget_everything);
}

static ebb_status export_chunk(const struct driver *driver, cu_handle handle, int *out)
{
    static const char call[] = "cuMemExportToShareableHandle";
    ebb_status status;
    int fd = -1;

    ebb_descriptors_lock();
    cu_result result = driver->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0);
    if (result == CU_OK) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        status = ebb_descriptor_adopt(fd, call, out);
    } else if (ebb_descriptors_exhausted()) {
        status = ebb_system_fail(EMFILE, call);
    } else {
        status = ebb_driver_fail(driver, result, call);
    }
    ebb_descriptors_unlock();
    return status;
}

/* Takes as many chunks as there are descriptors for. */
static ebb_status export_chunks(const ebb_export *offer, size_t first, struct chunk_reply *reply,
                                struct passed *passed)
{
    const struct device *device = ebb_pool_device_of(offer->pool);
    struct driver_guard guard;
    ebb_status status = EBB_OK;

    if (first >= offer->exposure.chunk_count)
        return ebb_fail(EBB_ERR_INVALID, "the block has no chunk %zu", first);
    EBB_TRY(ebb_driver_enter(device->driver, device->context, &guard));
    for (size_t i = 0; i < MAX_PASSED_DESCRIPTORS && first + i < offer->exposure.chunk_count; i++) {
        const struct exposed_chunk *chunk = &offer->exposure.chunks[first + i];

        status = export_chunk(device->driver, chunk->handle, &passed->fds[i]);
        if (status != EBB_OK)
            break;
        reply->bytes[passed->count++] = chunk->bytes;
    }
    ebb_driver_leave(&guard);
    return passed->count > 0 ? EBB_OK : status;
}

static ebb_status grant(int client, const struct chunk_request *request)
{
    struct chunk_reply reply = {0};
    struct passed passed = {0};
    ebb_status status = ebb_fail(EBB_ERR_PEER, "the export has been closed");

    pthread_mutex_lock(&server.offers_lock);
    LIST_EACH(ebb_export, offer, &server.offers, link)
        if (token_equal(offer->ticket.secret, request->secret))
            status = export_chunks(offer, request->first_chunk, &reply, &passed);
    pthread_mutex_unlock(&server.offers_lock);

    reply.count = (uint32_t)passed.count;
    if (status == EBB_OK)
        status = ebb_socket_send(client, &reply, sizeof reply, &passed);
    ebb_descriptors_close(passed.fds, passed.count);
    return status;
}

static void answer(int client)
{
    struct pollfd readable = {.fd = client, .events = POLLIN};
    struct chunk_request request;

    if (poll(&readable, 1, REQUEST_PATIENCE_MS) <= 0 ||
        ebb_socket_receive(client, &request, sizeof request, NULL) != EBB_OK)
        return;
    struct chunk_reply refusal = {.status = (int32_t)grant(client, &request)};
    if (refusal.status == EBB_OK)
        return;
    (void)snprintf(refusal.why, sizeof refusal.why, "%s", ebb_last_error());
    ebb_socket_send(client, &refusal, sizeof refusal, NULL);
}

static ebb_status open_spare(void)
{
    return server.spare >= 0 ? EBB_OK : ebb_descriptor_open(&server.spare, eventfd, 0, EFD_CLOEXEC);
}

static int serve(void *unused)
{
    int client;

    (void)unused;
    ebb_status status = ebb_socket_accept(server.listener, &client);
    if (status == EBB_ERR_NO_DESCRIPTORS) {
        ebb_descriptor_close(&server.spare);
        status = ebb_socket_accept(server.listener, &client);
    }
    if (client >= 0)
        answer(client);
    ebb_descriptor_close(&client);
    open_spare();
    /* The listener stays readable while its caller cannot be taken. */
    if (status != EBB_OK)
        ebb_clock_sleep(10 * MILLISECOND);
    return POLLER_UNTIL_WOKEN;
}

static void stop(void)
{
    ebb_poller_stop(&server.poller);
    ebb_descriptor_close(&server.listener);
    ebb_descriptor_close(&server.spare);
}

static ebb_status start(void)
{
    EBB_TRY(ebb_socket_listen(&server.name, &server.listener));
    EBB_TRY(open_spare());
    server.poller = (struct poller){.step = serve, .watched = server.listener};
    return ebb_poller_start(&server.poller, "ebb-export");
}

ebb_status ebb_server_add(ebb_export *offer)
{
    pthread_once(&server_once, set_up);
    pthread_mutex_lock(&server.lifetime_lock);
    ebb_status status = server.listener < 0 ? start() : EBB_OK;
    if (status == EBB_OK) {
        offer->ticket.server = server.name;
        pthread_mutex_lock(&server.offers_lock);
        list_append(&server.offers, &offer->link);
        pthread_mutex_unlock(&server.offers_lock);
    } else {
        stop();
    }
    pthread_mutex_unlock(&server.lifetime_lock);
    return status;
}

void ebb_server_remove(ebb_export *offer)
{
    pthread_mutex_lock(&server.lifetime_lock);
    pthread_mutex_lock(&server.offers_lock);
    list_remove(&offer->link);
    pthread_mutex_unlock(&server.offers_lock);
    if (list_is_empty(&server.offers))
        stop();
    pthread_mutex_unlock(&server.lifetime_lock);
}

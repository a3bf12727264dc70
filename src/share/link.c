#include "share/link.h"

#include "base/host.h"
#include "share/descriptors.h"
#include "share/poller.h"

#include <stdlib.h>

enum { RETRY_MS = 250 };

struct link {
    struct list node;
    uint64_t server;
    uint64_t importer;
    int fd;
    size_t users;     /* imports, and the thread */
    bool watched;     /* the thread has been started: it answers recalls, so chunks may be kept */
    bool owes_unmaps; /* from a recall, which the exporter does not repeat */
    struct poller poller;
    struct mirrors mirrors;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_handler = PTHREAD_ONCE_INIT;
static struct list links = {&links, &links};
static _Atomic uint64_t last_lease;

static void in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    list_init(&links);
}

static void add_fork_handler(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

static struct link *use_existing(uint64_t server)
{
    struct link *found = NULL;

    pthread_once(&fork_handler, add_fork_handler);
    pthread_mutex_lock(&lock);
    LIST_EACH(struct link, link, &links, node)
        if (!found && link->server == server)
            found = link;
    if (found)
        found->users++;
    pthread_mutex_unlock(&lock);
    return found;
}

static void publish(struct link *link, const struct client *client)
{
    *link = (struct link){.server = server_id(client->ticket->server),
                          .importer = client->importer,
                          .fd = client->new_link,
                          .users = 1};
    ebb_mirrors_init(&link->mirrors);
    pthread_mutex_lock(&lock);
    list_append(&links, &link->node);
    pthread_mutex_unlock(&lock);
}

/* With `only_if_last`, does nothing while the link has other users. */
static bool let_go(struct link *link, bool only_if_last)
{
    pthread_mutex_lock(&lock);
    bool last = link->users == 1;
    if (last)
        list_remove(&link->node);
    else if (!only_if_last)
        link->users--;
    pthread_mutex_unlock(&lock);
    return last;
}

static void destroy(struct link *link)
{
    ebb_mirrors_trim(&link->mirrors, true);
    pthread_mutex_destroy(&link->mirrors.lock);
    ebb_descriptor_close(&link->fd);
    free(link);
}

/* The thread ends with the exporter, or with a recall that leaves nothing mapped. */
static int answer_recalls(void *context)
{
    struct link *link = context;
    struct recall_notice notice;
    struct passed passed = {0};
    ebb_status status = ebb_socket_receive(link->fd, &notice, sizeof notice, &passed);
    bool gone = status != EBB_OK && status != EBB_ERR_TIMEOUT;

    if (status == EBB_ERR_TIMEOUT && !link->owes_unmaps)
        return ebb_mirrors_revoke(&link->mirrors);
    link->owes_unmaps = !ebb_mirrors_trim(&link->mirrors, gone);
    ebb_descriptors_close(passed.fds, passed.count);
    if (!gone && link->owes_unmaps)
        return RETRY_MS;
    if (!gone && !let_go(link, true))
        return ebb_mirrors_revoke(&link->mirrors);
    if (ebb_poller_leave(&link->poller) && (!gone || let_go(link, false)))
        destroy(link);
    return POLLER_LEFT;
}

/* Without the thread, imports work as well, and keep nothing. */
static bool watch(struct link *link)
{
    pthread_mutex_lock(&lock);
    if (!link->watched) {
        link->poller =
            (struct poller){.step = answer_recalls, .context = link, .watched = link->fd};
        link->watched = ebb_poller_start(&link->poller, "ebb-import") == EBB_OK;
        link->users += link->watched;
    }
    bool watched = link->watched;
    pthread_mutex_unlock(&lock);
    return watched;
}

/* If the exporter does not read in time, the lease lasts as long as the link. */
static void end_lease(struct linked_import *import, struct deadline deadline)
{
    struct close_notice notice = {import->secret, import->lease, import->keep};
    struct pollfd writable = {.fd = import->link->fd, .events = POLLOUT};

    while (ebb_socket_send(writable.fd, &notice, sizeof notice, NULL) == EBB_ERR_TIMEOUT &&
           ebb_socket_wait(&writable, 1, deadline, "the exporter") == EBB_OK)
        ;
    if (let_go(import->link, false))
        destroy(import->link);
}

static ebb_status list_chunks(struct client *client, struct chunk_name *chunks, bool *may_keep)
{
    const struct ticket *ticket = client->ticket;
    size_t count = 0;
    size_t bytes = 0;

    while (count < ticket->chunk_count) {
        struct chunk_reply reply;
        struct passed passed;

        EBB_TRY(ebb_client_ask(client, count, 0, &reply, &passed));
        ebb_descriptors_close(passed.fds, passed.count);
        *may_keep = reply.may_keep;
        for (size_t i = 0; i < reply.count && count < ticket->chunk_count; i++) {
            chunks[count++] = (struct chunk_name){reply.ids[i], reply.bytes[i]};
            bytes += reply.bytes[i];
        }
    }
    if (bytes != ticket->chunks_bytes || !client->importer)
        return ebb_fail(EBB_ERR_PEER, "the exporter's chunks do not fit the ticket");
    return EBB_OK;
}

ebb_status ebb_linked_open(struct linked_import *import, const struct view *model,
                           const struct ticket *ticket, struct label label,
                           struct deadline deadline)
{
    struct client client = {model->device->driver, ticket,         deadline,
                            .lease = ++last_lease, .label = label, .new_link = -1};
    struct chunk_name *chunks = ebb_host_alloc(ticket->chunk_count, sizeof *chunks);
    struct link *spare = ebb_host_alloc(1, sizeof *spare);
    bool may_keep = false;

    *import = (struct linked_import){.link = use_existing(server_id(ticket->server)),
                                     .secret = ticket->secret,
                                     .lease = client.lease};
    client.importer = import->link ? import->link->importer : 0;
    ebb_status status = chunks && spare ? list_chunks(&client, chunks, &may_keep) : ebb_fail_host();
    if (client.new_link >= 0)
        publish(import->link = spare, &client);
    else
        free(spare);
    if (status == EBB_OK)
        status = ebb_mirror_open(&import->link->mirrors, model, &client, chunks, &import->use);
    free(chunks);
    if (status == EBB_OK)
        import->keep = may_keep && watch(import->link);
    else if (import->link)
        end_lease(import, deadline);
    return status;
}

ebb_status ebb_linked_grant(const struct linked_import *import, int ordinal)
{
    return ebb_mirror_grant(&import->link->mirrors, &import->use, ordinal);
}

ebb_status ebb_linked_close(struct linked_import *import, struct deadline deadline)
{
    struct link *link = import->link;

    EBB_TRY(ebb_mirror_close(&link->mirrors, &import->use, import->keep ? &link->poller : NULL));
    end_lease(import, deadline);
    return EBB_OK;
}

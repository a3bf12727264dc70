#include "symmetric/notices.h"

#include "base/host.h"
#include "base/size.h"
#include "share/socket.h"
#include "symmetric/window.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* With no windows, it is a rank's last. */
struct notice {
    struct done_windows done;
    char reason[REASON_BYTES];
};

static void watch(ebb_team *team, int rank, int operation)
{
    struct epoll_event readable = {.events = EPOLLIN};

    /* If this fails, the keeper still reads the socket at its next tick. */
    epoll_ctl(team->arena->notice_poll, operation, team->peers[rank].sockets[LANE_NOTICES],
              &readable);
}

static bool is_connected(const struct peer *peer)
{
    return peer->sockets[LANE_NOTICES] >= 0 && !peer->gone;
}

static void mark_gone(ebb_team *team, int rank)
{
    watch(team, rank, EPOLL_CTL_DEL);
    team->peers[rank].gone = true;
    team->page->alarm.gone[rank] = 1;
}

void ebb_notices_listen(ebb_team *team)
{
    EACH_PEER(rank, team)
        if (is_connected(&team->peers[rank]))
            watch(team, rank, EPOLL_CTL_ADD);
}

bool ebb_notices_post(ebb_team *team, uint64_t window_id)
{
    if (!ebb_host_grow(&team->outbox, &team->outbox_capacity, team->outbox_count + 1,
                       sizeof *team->outbox))
        return false;
    team->outbox[team->outbox_count++] = window_id;
    return true;
}

static void read_outbox(const ebb_team *team, size_t from, struct done_windows *out)
{
    out->count = min_size(team->outbox_count - from, MAX_DONE_WINDOWS);
    for (size_t i = 0; i < out->count; i++)
        out->ids[i] = team->outbox[from + i];
}

void ebb_notices_take(ebb_team *team, struct done_windows *out)
{
    read_outbox(team, sub_or_zero(team->outbox_count, MAX_DONE_WINDOWS), out);
    team->outbox_count -= out->count;
}

static bool send_to(const ebb_team *team, struct peer *peer)
{
    while (is_connected(peer) && peer->told < team->outbox_count) {
        struct notice notice = {0};

        read_outbox(team, peer->told, &notice.done);
        if (ebb_socket_send(peer->sockets[LANE_NOTICES], &notice, sizeof notice, NULL) != EBB_OK)
            return false;
        peer->told += notice.done.count;
    }
    return true;
}

bool ebb_notices_send(ebb_team *team)
{
    bool all_sent = true;

    if (!team->on_one_host)
        return false;
    EACH_PEER(rank, team)
        all_sent &= send_to(team, &team->peers[rank]);
    if (!all_sent)
        return true;
    team->outbox_count = 0;
    EACH_PEER(rank, team)
        team->peers[rank].told = 0;
    return false;
}

static void receive_from(ebb_team *team, int rank)
{
    struct peer *peer = &team->peers[rank];

    while (is_connected(peer)) {
        struct notice notice;
        ebb_status status =
            ebb_socket_receive(peer->sockets[LANE_NOTICES], &notice, sizeof notice, NULL);

        if (status == EBB_ERR_TIMEOUT)
            return;
        if (status == EBB_OK && notice.done.count > 0) {
            ebb_windows_hear(team, rank, &notice.done);
            continue;
        }
        if (status == EBB_OK)
            memcpy(peer->reason, notice.reason, sizeof peer->reason - 1);
        mark_gone(team, rank);
    }
}

void ebb_notices_receive(ebb_team *team)
{
    EACH_PEER(rank, team)
        receive_from(team, rank);
}

void ebb_notices_hang_up(ebb_team *team, const char *reason)
{
    struct notice notice = {0};

    memcpy(notice.reason, reason, strnlen(reason, sizeof notice.reason - 1));
    EACH_PEER(rank, team) {
        struct peer *peer = &team->peers[rank];

        if (!is_connected(peer))
            continue;
        /* The reason goes first, so that it is there when the peer sees the hang-up. */
        ebb_socket_send(peer->sockets[LANE_NOTICES], &notice, sizeof notice, NULL);
        for (int lane = 0; lane < LANE_COUNT; lane++)
            shutdown(peer->sockets[lane], SHUT_WR);
        mark_gone(team, rank);
    }
}

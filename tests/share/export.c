#include "share/pair.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each side reads what the other wrote, at both ends of the block. */
static void converse(size_t bytes, uint64_t flags)
{
    struct offer offer = offer_block(bytes, flags);
    ebb_import *import = me.rank == 0 ? NULL : take(&offer.ticket);
    char *block = import ? describe(import).base : offer.block;
    size_t part = min_size(bytes / 2, MIB);

    for (uint32_t writer = 0; writer < 2; writer++) {
        if (me.rank == (int)writer) {
            put(block, part, 10 + writer);
            put(block + bytes - part, part, 20 + writer);
        }
        ranks_meet();
        check_holds(block, part, 10 + writer);
        check_holds(block + bytes - part, part, 20 + writer);
        ranks_meet();
    }
    if (import) {
        CHECK_SIZE(describe(import).bytes, ==, bytes);
        CHECK_SIZE(describe(import).mapped_bytes, <=, bytes + 2 * pool_stats().chunk_bytes);
        RIG_OK(ebb_import_close(import, me.stream));
    }
    withdraw(&offer);
}

static void deny_borrowing_descriptors(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_getfd, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };

    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                &(struct sock_fprog){COUNT_OF(rules), rules}) == 0);
    CHECK(syscall(SYS_pidfd_getfd, -1, 0, 0) < 0 && errno == EPERM);
}

static void siblings(void)
{
    deny_borrowing_descriptors();
    converse(160000, 0);
    converse(GIB, 0);
    converse(GIB, EBB_ALLOC_CONTIGUOUS);
}

Test(export, siblings_share_without_pidfd_getfd_or_ptrace)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = siblings}), 0);
}

static void interior(void)
{
    struct offer offer = {0};
    char *first = me.rank == 0 ? allocate(3 * MIB, 0) : NULL;

    if (me.rank == 0) {
        offer.block = allocate(20 * MIB, 0);
        put(offer.block, 20 * MIB, 1);
        put(offer.block + 9 * MIB, 4, 2);
        CHECK_FAILS(ebb_export_open(me.pool, offer.block, 0, &offer.ticket, &offer.export),
                    EBB_ERR_STATE, "");
        CHECK_SIZE(listening_sockets(), ==, 0);
        RIG_OK(ebb_export_open(me.pool, offer.block + 9 * MIB, EBB_EXPORT_WITH_NEIGHBOURS,
                               &offer.ticket, &offer.export));
        CHECK_SIZE(listening_sockets(), ==, 1);
    }
    ranks_broadcast(0, &offer.ticket, sizeof offer.ticket);
    ebb_import *import = take(&offer.ticket);
    CHECK((char *)describe(import).base + 9 * MIB == describe(import).ptr);
    check_holds(describe(import).ptr, 4, 2);
    check_holds(describe(import).base, 9 * MIB, 1);
    CHECK_SIZE(listening_sockets(), ==, me.rank == 0);
    RIG_OK(ebb_import_close(import, EBB_ALL_STREAMS));
    withdraw(&offer);
    if (first)
        RIG_OK(ebb_free(me.pool, first, me.stream));
}

Test(export, takes_any_pointer_and_neighbours_only_on_request)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 3, .main = interior}), 0);
}

static void outliving(void)
{
    struct offer offer = offer_block(64 * KIB, 0);
    ebb_import *import = me.rank == 1 ? take(&offer.ticket) : NULL;
    void *later[2] = {0};

    if (import)
        put(describe(import).base, describe(import).mapped_bytes, 7);
    else
        later[0] = allocate(64 * KIB, 0);
    withdraw(&offer);
    if (!import) {
        later[1] = allocate(64 * KIB, 0);
        for (size_t i = 0; i < COUNT_OF(later); i++) {
            put(later[i], 64 * KIB, 8);
            RIG_OK(ebb_free(me.pool, later[i], me.stream));
        }
    }
    ranks_meet();
    CHECK_FAILS(try_import(&offer.ticket, 0), EBB_ERR_PEER, "closed");
    if (import) {
        check_holds(describe(import).base, describe(import).mapped_bytes, 7);
        RIG_OK(ebb_import_close(import, me.stream));
    }
}

Test(export, an_importer_never_sees_a_later_block)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = outliving}), 0);
}

static void closing(void)
{
    struct offer offer = offer_block(MIB, EBB_ALLOC_CONTIGUOUS);
    ebb_import_options options = {.struct_size = sizeof options, .timeout_ms = 500};
    ebb_import *import;

    RIG_OK(ebb_import_open(me.pool, &offer.ticket, &options, &import));
    put(describe(import).base, MIB, 4);
    struct gate gate = rig_block(me.stream);
    rig_expect(me.stream, describe(import).base, MIB, 4);
    CHECK_FAILS(ebb_import_close(import, EBB_ALL_STREAMS), EBB_ERR_TIMEOUT, "queued GPU work");
    rig_open(gate);
    RIG_OK(ebb_import_close(import, me.stream));
    withdraw(&offer);
}

Test(export, an_import_is_not_unmapped_under_queued_work)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = closing}), 0);
}

static void closing_under_a_peer(void)
{
    struct offer offer = offer_block(MIB, EBB_ALLOC_CONTIGUOUS);
    ebb_import *import = take(&offer.ticket);
    cu_context peer;

    RIG_OK(ebb_import_enable_peer(import, 1));
    RIG_CU(rig.driver->primary_retain(&peer, 1));
    RIG_CU(rig.driver->context_push(peer));
    rig_delay(NULL, 100 * MILLISECOND);
    rig_fill(NULL, describe(import).base, MIB, 6);
    RIG_CU(rig.driver->context_pop(&peer));
    RIG_OK(ebb_import_close(import, me.stream));
    check_holds(offer.block, MIB, 6);
    RIG_CU(rig.driver->primary_release(1));
    withdraw(&offer);
}

Test(export, nor_under_the_work_of_a_peer_device)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1,
                                          .main = closing_under_a_peer,
                                          .emulator.device_count = 2,
                                          .emulator_only = true}),
                 0);
}

static void reading(void)
{
    struct offer offer = offer_block(MIB, EBB_ALLOC_CONTIGUOUS);
    ebb_import_options options = {.struct_size = sizeof options, .flags = EBB_IMPORT_READ_ONLY};
    ebb_import *import;

    if (me.rank == 0)
        put(offer.block, MIB, 5);
    ranks_meet();
    if (me.rank == 1) {
        RIG_OK(ebb_import_open(me.pool, &offer.ticket, &options, &import));
        check_holds(describe(import).base, MIB, 5);
        cu_result result = rig.driver->fill32(rig_address(describe(import).base), 6, 1, me.stream);
        CHECK(result != CU_OK || rig_problem());
        ranks_meet();
        (void)raise(SIGKILL); /* the fault may have ended the context */
    }
    ranks_meet();
    check_holds(offer.block, MIB, 5);
    RIG_OK(ebb_export_close(offer.export));
    RIG_OK(ebb_free(me.pool, offer.block, me.stream));
}

Test(export, a_read_only_import_cannot_write)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = reading}), 1);
}

static void across_hosts(void)
{
    struct offer offer = offer_block(40 * MIB, 0);

    if (me.rank == 1)
        CHECK_FAILS(try_import(&offer.ticket, 0), EBB_ERR_UNSUPPORTED, "EBB_ALLOC_CONTIGUOUS");
    withdraw(&offer);
    converse(40 * MIB, EBB_ALLOC_CONTIGUOUS);
}

Test(fabric, an_export_crosses_hosts)
{
    ranks_need_fabric();
    cr_assert_eq(ranks_run((struct ranks){.size = 2,
                                          .main = across_hosts,
                                          .emulator.fabric_handles = true,
                                          .separate_hosts = true}),
                 0);
}

/* ---- Descriptors ---- */

static void many_chunks(void)
{
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024}) == 0);
    void *ballast = me.rank == 0 ? allocate(32 * GIB, 0) : NULL;
    size_t before = open_descriptors();
    struct offer offer = offer_block(8 * GIB, 0);

    if (me.rank == 1) {
        ebb_import *import = take(&offer.ticket);

        put((char *)describe(import).base + 8 * GIB - 4, 4, 9);
        CHECK_SIZE(open_descriptors(), <=, before + 8);
        RIG_OK(ebb_import_close(import, me.stream));
    }
    ranks_meet();
    if (ballast) {
        CHECK_SIZE(pool_stats().held_bytes, >=, 40 * GIB);
        EVENTUALLY(open_descriptors() <= before + 8)
            ;
        check_holds(offer.block + 8 * GIB - 4, 4, 9);
        RIG_OK(ebb_free(me.pool, ballast, me.stream));
    }
    withdraw(&offer);
}

Test(card, holds_40_gib_and_exports_8_with_1024_descriptors)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = many_chunks}), 0);
}

static void import_while_short(const ebb_ticket *ticket, int short_rank, size_t left,
                               ebb_status expected)
{
    if (me.rank == short_rank)
        hoard_descriptors(left);
    ranks_meet();
    if (me.rank == 1)
        CHECK_FAILS(try_import(ticket, 0), expected, expected ? "out of file descriptors" : "");
    ranks_meet();
    if (me.rank == short_rank)
        return_descriptors();
    /* The exporter's thread may still be closing what it sent. */
    ebb_clock_sleep(100 * MILLISECOND);
}

static void running_out(void)
{
    struct offer offer = offer_block(80 * MIB, 0);

    import_while_short(&offer.ticket, 0, 0, EBB_ERR_NO_DESCRIPTORS);
    import_while_short(&offer.ticket, 1, 0, EBB_ERR_NO_DESCRIPTORS);
    import_while_short(&offer.ticket, 1, 1, EBB_ERR_NO_DESCRIPTORS);
    import_while_short(&offer.ticket, 0, 5, EBB_OK);
    import_while_short(&offer.ticket, 1, 5, EBB_OK);
    withdraw(&offer);

    void *block = allocate(MIB, EBB_ALLOC_CONTIGUOUS);
    hoard_descriptors(0);
    CHECK_FAILS(ebb_export_open(me.pool, block, 0, &offer.ticket, &offer.export),
                EBB_ERR_NO_DESCRIPTORS, "ulimit -n");
    return_descriptors();
    RIG_OK(ebb_free(me.pool, block, me.stream));
}

Test(export, running_out_of_descriptors_has_its_own_error)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = running_out}), 0);
}

static uint64_t driver_calls_at_fork;
static bool is_child;

static void check_no_driver_call(void)
{
    if (!is_child)
        return;
    /* The handlers that are left are the test runner's. */
    _exit(!rig.on_gpu &&
          (ebb_emulator_calls(NULL) != driver_calls_at_fork || ebb_emulator_violation()));
}

static void forking(void)
{
    void *warm = allocate(2 * GIB, 0);
    RIG_OK(ebb_free(me.pool, warm, me.stream));
    size_t before = open_descriptors();
    struct offer offer = offer_block(2 * GIB, 0);
    ebb_import *import = take(&offer.ticket);
    int status;

    CHECK_SIZE(open_descriptors(), >, before);
    pid_t child = fork();
    if (child == 0) {
        is_child = true;
        driver_calls_at_fork = rig.on_gpu ? 0 : ebb_emulator_calls(NULL);
        CHECK_SIZE(open_descriptors(), <=, before);
        CHECK_SIZE(listening_sockets(), ==, 0);
        CHECK_FAILS(ebb_import_close(import, me.stream), EBB_ERR_FORKED, "parent");
        CHECK_FAILS(ebb_export_close(offer.export), EBB_ERR_FORKED, "parent");
        CHECK_FAILS(try_import(&offer.ticket, 0), EBB_ERR_FORKED, "");
        exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    RIG_OK(try_import(&offer.ticket, 0));
    RIG_OK(ebb_import_close(import, me.stream));
    withdraw(&offer);
}

Test(export, a_forked_child_holds_no_descriptor_and_calls_no_driver)
{
    /* The library's handlers are added later, so they run before this one. */
    cr_assert_eq(atexit(check_no_driver_call), 0);
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = forking}), 0);
}

static void close_after_each_fatal_error(void)
{
    /* Those after which cuda.h says that no further work of the context runs. */
    static const cu_result fatal[] = {226, 700, 702, 710, 714, 715, 716,
                                      717, 718, 719, 721, 810, 911};
    struct offer offer = offer_block(MIB, EBB_ALLOC_CONTIGUOUS);

    for (size_t i = 0; me.rank == 1 && i < COUNT_OF(fatal); i++) {
        ebb_import *import = take(&offer.ticket);

        ebb_emulator_fail("cuEventRecord", 1, fatal[i], true);
        RIG_OK(ebb_import_close(import, me.stream));
        CHECK(ebb_emulator_disarm());
    }
    withdraw(&offer);
}

Test(export, an_import_closes_after_its_context_has_failed)
{
    ranks_run((struct ranks){2, close_after_each_fatal_error, .emulator_only = true});
}

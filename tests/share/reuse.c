/* Exported memory is ordinary again once its importers are done, and is exported only once. */
#include "share/pair.h"

#include <ebballoc/sleep.h>

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void run_emulated(int size, void (*main)(void), int killed)
{
    cr_assert_eq(ranks_run((struct ranks){.size = size, .main = main, .emulator_only = true}),
                 killed);
}

static uint64_t sharing_calls(void)
{
    return ebb_emulator_calls("cuMemExportToShareableHandle") + ebb_emulator_calls("cuMemMap");
}

/* Rank 0 offers its block, and rank 1 takes it. */
static struct sending send_across(void *block, uint64_t flags)
{
    struct sending sending = {.block = block};

    if (me.rank == 0)
        RIG_OK(ebb_export_open(me.pool, block, flags, &sending.ticket, &sending.export));
    ranks_broadcast(0, &sending.ticket, sizeof sending.ticket);
    if (me.rank == 1)
        sending.import = take(&sending.ticket);
    ranks_meet();
    return sending;
}

static void close_import(struct sending *sending)
{
    if (me.rank == 1)
        RIG_OK(ebb_import_close(sending->import, me.stream));
    ranks_meet();
}

static void send_and_drop(size_t bytes, uint64_t flags, uint32_t value)
{
    char *block = me.rank == 0 ? allocate(bytes, 0) : NULL;

    if (block)
        put(block + bytes - 4, 4, value);
    struct sending sending = send_across(block, flags);
    if (sending.import)
        check_holds((char *)describe(sending.import).base + bytes - 4, 4, value);
    close_import(&sending);
    if (block) {
        RIG_OK(ebb_export_close(sending.export));
        release(block);
    }
}

static void buckets(void)
{
    size_t mappings = rig.on_gpu ? 0 : ebb_emulator_census().mappings;

    for (uint32_t i = 0; i < 3; i++)
        send_and_drop(100 * MIB, 0, i);
    send_and_drop(100 * MIB, ON_DEMAND, 3);
    uint64_t calls = rig.on_gpu ? 0 : sharing_calls();
    for (uint32_t i = 0; i < 5; i++)
        send_and_drop((100 - 10 * i) * MIB, ON_DEMAND, i);
    CHECK(rig.on_gpu || sharing_calls() == calls);
    CHECK_SIZE(pool_stats().create_calls, ==, me.rank == 0 ? 13 : 0);

    /* The importer has let go of everything by the time that the trim returns. */
    RIG_OK(ebb_pool_trim(me.pool));
    ranks_meet();
    CHECK(rig.on_gpu || ebb_emulator_census().mappings == mappings);
    await_closed_links();
}

Test(reuse, buckets_take_the_same_chunks_which_are_mapped_once)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 2, .main = buckets}), 0);
}

static void lingering_access(void)
{
    enum { CHUNKS = 8, BYTES = CHUNKS * 8 * MIB };
    char *block = me.rank == 0 ? allocate(BYTES, 0) : NULL;

    if (block)
        put(block, BYTES, 7);
    struct sending sending = send_across(block, ON_DEMAND);
    for (int round = 0; me.rank == 1 && round < 2; round++) {
        uint64_t calls = ebb_emulator_calls("cuMemSetAccess");

        RIG_OK(ebb_import_close(sending.import, me.stream));
        EVENTUALLY(ebb_emulator_calls("cuMemSetAccess") == calls + CHUNKS)
            ;
        RIG_OK(ebb_import_close(take(&sending.ticket), me.stream));
        sending.import = take(&sending.ticket);
        ebb_clock_sleep(100 * MILLISECOND);
        check_holds(describe(sending.import).base, BYTES, 7);
    }
    close_import(&sending);
    if (me.rank == 0) {
        RIG_OK(ebb_export_close(sending.export));
        release(sending.block);
    }
    RIG_OK(ebb_pool_trim(me.pool));
    ranks_meet();
    await_closed_links();
}

Test(reuse, access_ends_soon_after_the_close_unless_the_chunks_are_imported_again)
{
    run_emulated(2, lingering_access, 0);
}

static void failing_unmap(void)
{
    size_t mappings = ebb_emulator_census().mappings;

    send_and_drop(20 * MIB, ON_DEMAND, 1);
    if (me.rank == 1)
        ebb_emulator_fail("cuMemUnmap", 1, CU_ERR_UNKNOWN, false);
    ranks_meet();
    if (me.rank == 0)
        RIG_OK(ebb_pool_trim(me.pool));
    ranks_meet();
    EVENTUALLY(ebb_emulator_census().mappings == mappings)
        ;
    CHECK(me.rank == 0 || ebb_emulator_disarm());
    ranks_meet();
    await_closed_links();
}

Test(reuse, an_importer_repeats_an_unmap_that_failed_at_a_recall)
{
    run_emulated(2, failing_unmap, 0);
}

static void neighbours_in_flight(void)
{
    char *blocks[] = {allocate(12 * MIB, 0), allocate(12 * MIB, 0), allocate(2 * MIB, 0),
                      allocate(2 * MIB, 0)};
    struct sending sendings[COUNT_OF(blocks)];
    uint64_t maps = ebb_emulator_calls("cuMemMap");

    for (uint32_t i = 0; i < COUNT_OF(blocks); i++) {
        put(blocks[i], 2 * MIB, i);
        sendings[i] = send_to_self(blocks[i], ON_DEMAND);
    }
    /* Only the chunk that two blocks share at their ends needs a second address. */
    CHECK_SIZE(ebb_emulator_calls("cuMemExportToShareableHandle"), ==, 4);
    CHECK_SIZE(ebb_emulator_calls("cuMemMap") - maps, ==, 5);
    for (uint32_t i = 0; i < COUNT_OF(blocks); i++) {
        char *imported = describe(sendings[i].import).base;

        check_holds(imported, 2 * MIB, i);
        end_sending(&sendings[i]);
        release(blocks[i]);
        /* Kept or not, a chunk that no import uses cannot be read. */
        if (i != 2) {
            CHECK(rig.driver->fill32(rig_address(imported), 0, 1, me.stream) != CU_OK);
            ebb_emulator_forgive();
        }
    }
    await_closed_links();
}

Test(reuse, imports_of_one_chunk_share_its_export)
{
    run_emulated(1, neighbours_in_flight, 0);
}

static void many_held(void)
{
    static struct sending sendings[200];

    for (uint32_t i = 0; i < COUNT_OF(sendings); i++) {
        void *block = allocate(256, 0);

        put(block, 256, i);
        sendings[i] = send_to_self(block, ON_DEMAND);
    }
    CHECK_SIZE(pool_stats().held_bytes, <=, 12 * MIB);
    for (uint32_t i = 0; i < COUNT_OF(sendings); i++) {
        check_holds(describe(sendings[i].import).base, 256, i);
        end_sending(&sendings[i]);
        release(sendings[i].block);
    }
    await_closed_links();
}

Test(reuse, small_blocks_that_an_importer_holds_do_not_cost_a_chunk_each)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = many_held}), 0);
}

static void sleeping(void)
{
    RIG_OK(ebb_set_tag(me.pool, "weights"));
    char *block = allocate(20 * MIB, 0);
    struct sending sending = send_to_self(block, ON_DEMAND);

    put(describe(sending.import).base, 20 * MIB, 4);
    CHECK_FAILS(ebb_sleep(me.pool, "weights", 0), EBB_ERR_STATE, "");
    RIG_OK(ebb_import_close(sending.import, me.stream));
    size_t free_bytes = rig_free_bytes();
    RIG_OK(ebb_sleep(me.pool, "weights", 0));
    CHECK(rig.on_gpu || rig_free_bytes() == free_bytes + 24 * MIB);
    CHECK_FAILS(try_import(&sending.ticket, 500), EBB_ERR_TIMEOUT, "asleep");

    RIG_OK(ebb_wake(me.pool, "weights", 0));
    sending.import = take(&sending.ticket);
    check_holds(describe(sending.import).base, 20 * MIB, 4);
    RIG_OK(ebb_import_close(sending.import, me.stream));
    release(block);
    CHECK_FAILS(try_import(&sending.ticket, 0), EBB_ERR_PEER, "no live block");
    RIG_OK(ebb_export_close(sending.export));
    await_closed_links();
}

Test(reuse, a_block_can_sleep_whenever_no_import_is_open)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = sleeping}), 0);
}

static void separate_networks(void)
{
    if (me.rank == 1)
        CHECK(unshare(CLONE_NEWNET) == 0);
    send_and_drop(MIB, ON_DEMAND, 5);
    await_closed_links();
}

Test(reuse, on_demand_exports_cross_network_namespaces)
{
    if (unshare(CLONE_NEWNET) != 0)
        cr_skip_test("this user cannot make a network namespace");
    run_emulated(2, separate_networks, 0);
}

/* ---- Deaths ---- */

static unsigned fatal_step;

static void take_step(void)
{
    if (fatal_step-- == 0)
        (void)raise(SIGKILL);
}

static void *step_before_wait(void)
{
    take_step();
    return NULL;
}

static void import_until_killed(const ebb_ticket *tickets)
{
    static const ebb_wait_hooks hooks = {.before_sleep = step_before_wait};

    ebb_set_wait_hooks(&hooks);
    take_step();
    for (int i = 0; i < 2; i++) {
        ebb_import *import = take(&tickets[i]);

        take_step();
        RIG_OK(ebb_import_close(import, me.stream));
        take_step();
    }
    _exit(0);
}

static void dying_importer(void)
{
    RIG_OK(ebb_set_tag(me.pool, "sent"));
    size_t descriptors = open_descriptors();
    size_t free_bytes = rig_free_bytes();
    char *blocks[] = {allocate(KIB, 0), allocate(300 * MIB, 0)};
    ebb_export *exports[2];
    ebb_ticket tickets[2];
    pid_t importer = getpid();

    for (int i = 0; me.rank == 0 && i < 2; i++)
        RIG_OK(ebb_export_open(me.pool, blocks[i], ON_DEMAND, &tickets[i], &exports[i]));
    ranks_broadcast(1, &importer, sizeof importer);
    ranks_broadcast(0, tickets, sizeof tickets);
    if (me.rank == 1)
        import_until_killed(tickets);
    EVENTUALLY(kill(importer, 0) != 0)
        ;
    RIG_OK(ebb_sleep(me.pool, "sent", EBB_SLEEP_DISCARD));
    EVENTUALLY(rig_free_bytes() == free_bytes)
        ;
    for (int i = 0; i < 2; i++) {
        RIG_OK(ebb_export_close(exports[i]));
        release(blocks[i]);
    }
    CHECK_SIZE(open_descriptors(), ==, descriptors);
}

Test(reuse, an_importer_that_is_killed_at_any_step_leaks_nothing)
{
    struct ranks ranks = {2, dying_importer, .emulator.no_contents = true, .emulator_only = true};

    while (ranks_run(ranks))
        fatal_step++;
    cr_assert_geq(fatal_step, 5);
}

static void dying_holder(void)
{
    char *block = me.rank == 0 ? allocate(KIB, 0) : NULL;
    struct sending sending = send_across(block, 0);
    pid_t importer = getpid();

    ranks_broadcast(1, &importer, sizeof importer);
    if (me.rank == 1)
        pause();
    RIG_OK(ebb_export_close(sending.export));
    char *later = allocate(KIB, 0);
    CHECK_SIZE(pool_stats().held_bytes, ==, 4 * MIB);
    CHECK(kill(importer, SIGKILL) == 0);
    EVENTUALLY(kill(importer, 0) != 0)
        ;
    char *halves[] = {allocate(MIB, 0), allocate(MIB, 0)};
    CHECK_SIZE(pool_stats().held_bytes, ==, 4 * MIB);
    release(halves[0]), release(halves[1]), release(later), release(block);
}

Test(reuse, a_chunk_takes_new_blocks_once_its_importer_has_died)
{
    run_emulated(2, dying_holder, 1);
}

static void note_lost(void *labels, const char *label)
{
    size_t length = strlen(labels);

    (void)snprintf((char *)labels + length, 32 - length, "%s;", label);
}

static void losing_imports(void)
{
    ebb_import_options options = {.struct_size = sizeof options, .label = "held"};
    char *block = me.rank == 0 ? allocate(KIB, 0) : NULL;
    struct sending sending = send_across(block, ON_DEMAND);
    pid_t importer = getpid();
    char lost[32] = "";

    if (me.rank == 0)
        RIG_OK(ebb_export_watch(sending.export, note_lost, lost));
    close_import(&sending);
    ranks_broadcast(1, &importer, sizeof importer);
    if (me.rank == 1) {
        RIG_OK(ebb_import_open(me.pool, &sending.ticket, &options, &sending.import));
        options.label = "a label of sixty-four bytes, which is one more than can be sent.";
        CHECK_FAILS(ebb_import_open(me.pool, &sending.ticket, &options, &sending.import),
                    EBB_ERR_INVALID, "63 bytes");
        (void)raise(SIGKILL);
    }
    EVENTUALLY(kill(importer, 0) != 0)
        ;
    RIG_OK(ebb_export_close(sending.export));
    CHECK(strcmp(lost, "held;") == 0);
    release(block);
}

Test(reuse, the_exporter_is_told_which_imports_were_never_closed)
{
    run_emulated(2, losing_imports, 1);
}

static void dying_exporter(void)
{
    send_and_drop(20 * MIB, ON_DEMAND, 1);
    if (me.rank == 0)
        (void)raise(SIGKILL);
    await_closed_links();
}

Test(reuse, an_importer_keeps_nothing_of_a_dead_exporter)
{
    run_emulated(2, dying_exporter, 1);
}

static void destroyed_pool(void)
{
    ebb_pool *own = me.pool;

    RIG_OK(ebb_pool_create(me.device, NULL, &me.pool));
    struct sending sending = {.block = allocate(KIB, 0)};
    put(sending.block, KIB, 3);
    RIG_OK(ebb_export_open(me.pool, sending.block, ON_DEMAND, &sending.ticket, &sending.export));
    RIG_OK(ebb_import_open(own, &sending.ticket, NULL, &sending.import));
    RIG_OK(ebb_export_close(sending.export));
    RIG_OK(ebb_pool_destroy(me.pool));
    me.pool = own;
    check_holds(describe(sending.import).base, KIB, 3);
    RIG_OK(ebb_import_close(sending.import, me.stream));
    await_closed_links();
}

Test(reuse, an_import_outlives_the_exporters_pool)
{
    run_emulated(1, destroyed_pool, 0);
}

static bool send_despite(struct fault fault)
{
    void *first = allocate(12 * MIB, 0);
    struct sending held = send_to_self(first, ON_DEMAND);
    struct sending sending = {.block = allocate(6 * MIB, 0)};

    arm_fault(fault);
    ebb_status status =
        ebb_export_open(me.pool, sending.block, ON_DEMAND, &sending.ticket, &sending.export);
    if (status == EBB_OK)
        status = ebb_import_open(me.pool, &sending.ticket, NULL, &sending.import);
    if (status == EBB_OK && (status = ebb_import_close(sending.import, me.stream)) == EBB_OK)
        sending.import = NULL;
    bool struck = disarm_fault();
    CHECK(struck || status == EBB_OK);
    end_sending(&sending), end_sending(&held);
    release(sending.block), release(first);
    RIG_OK(ebb_pool_check(me.pool));
    await_closed_links();
    return struck;
}

static void failing(void)
{
    CHECK_SIZE(try_each_fault(send_despite), >, 20);
}

Test(reuse, no_failure_leaks)
{
    cr_assert_eq(ranks_run((struct ranks){
                     .size = 1, .main = failing, .emulator_only = true, .checks_host_leaks = true}),
                 0);
}

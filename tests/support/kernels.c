/* The rig's kernels: PTX for a GPU, so that no compiler is needed, or the emulator's own. */
#include "support/rig.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define GATE_TIMEOUT (20 * SECOND)

enum { GATE_COUNT = 4096, THREADS = 256, MAX_BLOCKS = 1024 };

static const char ptx[] =
    ".version 7.0\n"
    ".target sm_70\n"
    ".address_size 64\n"
    /* Ends when the word at `flag` is set, or after `nanoseconds`. */
    ".visible .entry spin(.param .u64 flag, .param .u64 nanoseconds) {\n"
    "  .reg .u64 address, deadline, now;\n"
    "  .reg .u32 word;\n"
    "  .reg .pred again;\n"
    "  ld.param.u64 address, [flag];\n"
    "  ld.param.u64 deadline, [nanoseconds];\n"
    "  mov.u64 now, %globaltimer;\n"
    "  add.u64 deadline, deadline, now;\n"
    "poll:\n"
    "  ld.volatile.u32 word, [address];\n"
    "  mov.u64 now, %globaltimer;\n"
    "  setp.eq.u32 again, word, 0;\n"
    "  setp.lt.and.u64 again, now, deadline, again;\n"
    "  @again bra poll;\n"
    "  ret;\n"
    "}\n"
    /* Writes a `struct mismatch` to `report` for a word that is not `value`. */
    ".visible .entry expect(.param .u64 words, .param .u64 count, .param .u32 value,\n"
    "                       .param .u64 report) {\n"
    "  .reg .u64 base, total, index, stride, address, out;\n"
    "  .reg .u32 wanted, word, thread, block, threads, blocks;\n"
    "  .reg .pred stop, good;\n"
    "  ld.param.u64 base, [words];\n"
    "  ld.param.u64 total, [count];\n"
    "  ld.param.u32 wanted, [value];\n"
    "  ld.param.u64 out, [report];\n"
    "  mov.u32 thread, %tid.x;\n"
    "  mov.u32 block, %ctaid.x;\n"
    "  mov.u32 threads, %ntid.x;\n"
    "  mov.u32 blocks, %nctaid.x;\n"
    "  mad.lo.u32 thread, block, threads, thread;\n"
    "  cvt.u64.u32 index, thread;\n"
    "  mul.wide.u32 stride, blocks, threads;\n"
    "next:\n"
    "  setp.ge.u64 stop, index, total;\n"
    "  @stop ret;\n"
    "  mad.lo.u64 address, index, 4, base;\n"
    "  ld.u32 word, [address];\n"
    "  add.u64 index, index, stride;\n"
    "  setp.eq.u32 good, word, wanted;\n"
    "  @good bra next;\n"
    "  st.volatile.u64 [out], address;\n"
    "  st.volatile.u32 [out+8], word;\n"
    "  st.volatile.u32 [out+12], wanted;\n"
    "  ret;\n"
    "}\n";

struct mismatch {
    uint64_t address;
    uint32_t found;
    uint32_t wanted;
};

/* In pinned host memory. */
static struct board {
    struct mismatch mismatch;
    uint32_t never_set;
    uint32_t gates[GATE_COUNT];
} * board;

static atomic_uint next_gate;
static cu_function spin_kernel;
static cu_function expect_kernel;

static void spin(cu_stream stream, uint32_t *flag, uint64_t timeout_ns)
{
    void *params[] = {&flag, &timeout_ns};

    RIG_CU(rig.driver->launch(spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, params, NULL));
}

/* A kernel's first launch may wait for the whole GPU, so each is launched here. */
void rig_load_kernels(void)
{
    cu_module module;
    void *pinned;

    RIG_CU(rig.driver->host_alloc(&pinned, sizeof *board, CU_HOST_PORTABLE | CU_HOST_DEVICE_MAP));
    board = memset(pinned, 0, sizeof *board);
    if (!rig.on_gpu)
        return;
    RIG_CU(rig.driver->module_load(&module, ptx));
    RIG_CU(rig.driver->module_function(&spin_kernel, module, "spin"));
    RIG_CU(rig.driver->module_function(&expect_kernel, module, "expect"));
    rig_delay(NULL, 0);
    rig_fill(NULL, board->gates, sizeof board->gates, 0);
    rig_expect(NULL, board->gates, sizeof board->gates, 0);
    rig_sync(NULL);
}

void rig_delay(cu_stream stream, uint64_t duration_ns)
{
    if (rig.on_gpu)
        spin(stream, &board->never_set, duration_ns);
    else
        RIG_CU(ebb_emulator_delay(stream, duration_ns));
}

void rig_fill(cu_stream stream, void *ptr, size_t bytes, uint32_t value)
{
    if (bytes >= sizeof value)
        RIG_CU(rig.driver->fill32(rig_address(ptr), value, bytes / sizeof value, stream));
}

void rig_expect(cu_stream stream, const void *ptr, size_t bytes, uint32_t value)
{
    size_t count = bytes / sizeof value;
    struct mismatch *report = &board->mismatch;
    void *params[] = {&ptr, &count, &value, &report};
    unsigned blocks = (unsigned)min_size(count / THREADS + 1, MAX_BLOCKS);

    if (rig.on_gpu)
        RIG_CU(rig.driver->launch(expect_kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, params,
                                  NULL));
    else
        RIG_CU(ebb_emulator_expect(stream, rig_address(ptr), value, count));
}

const char *rig_mismatch(void)
{
    static char text[96];
    struct mismatch mismatch = board->mismatch;

    if (!mismatch.address)
        return NULL;
    (void)snprintf(text, sizeof text, "corruption: %p holds %#x, not %#x",
                   rig_pointer(mismatch.address), mismatch.found, mismatch.wanted);
    return text;
}

struct gate rig_block(cu_stream stream)
{
    struct gate gate = {&board->gates[next_gate++ % GATE_COUNT]};

    __atomic_store_n(gate.flag, 0, __ATOMIC_RELEASE);
    if (rig.on_gpu)
        spin(stream, gate.flag, GATE_TIMEOUT);
    else
        RIG_CU(rig.driver->stream_wait32(stream, rig_address(gate.flag), 1, CU_WAIT_EQ));
    return gate;
}

void rig_open(struct gate gate)
{
    __atomic_store_n(gate.flag, 1, __ATOMIC_RELEASE);
}

void rig_open_from(cu_stream stream, struct gate gate)
{
    RIG_CU(rig.driver->stream_write32(stream, rig_address(gate.flag), 1, 0));
}

#include "replay/verify.h"

#include "base/size.h"
#include "base/status.h"
#include "emulator/emulator.h"

enum { WORD = 4, THREADS = 512, MAX_THREAD_BLOCKS = 8192 };

#define NO_OFFSET UINT64_MAX

/* In pinned host memory. The kernel writes it in one store, so the two always belong together. */
struct mismatch {
    uint64_t offset;
    uint64_t line;
};

/* PTX, so that building needs no toolkit. */
static const char check_kernel[] =
    ".version 7.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry check_block(.param .u64 p_block, .param .u64 p_end, .param .u32 p_pattern,\n"
    "                            .param .u64 p_line, .param .u64 p_mismatch) {\n"
    "  .reg .u32 %word, %pattern, %a, %b, %width;\n"
    "  .reg .u64 %block, %end, %offset, %step, %at, %line;\n"
    "  .reg .pred %p;\n"
    "  ld.param.u64 %block, [p_block];\n"
    "  ld.param.u64 %end, [p_end];\n"
    "  ld.param.u32 %pattern, [p_pattern];\n"
    "  mov.u32 %width, %ntid.x;\n"
    "  mov.u32 %a, %ctaid.x;\n"
    "  mov.u32 %b, %tid.x;\n"
    "  mad.lo.u32 %a, %a, %width, %b;\n"
    "  mul.wide.u32 %offset, %a, 4;\n"
    "  mov.u32 %b, %nctaid.x;\n"
    "  mul.lo.u32 %b, %b, %width;\n"
    "  mul.wide.u32 %step, %b, 4;\n"
    "  bra TEST;\n"
    "ADVANCE:\n"
    "  add.u64 %offset, %offset, %step;\n"
    "TEST:\n"
    "  setp.ge.u64 %p, %offset, %end;\n"
    "  @%p ret;\n"
    "  add.u64 %at, %block, %offset;\n"
    "  ld.global.u32 %word, [%at];\n"
    "  setp.eq.u32 %p, %word, %pattern;\n"
    "  @%p bra ADVANCE;\n"
    "  ld.param.u64 %line, [p_line];\n"
    "  ld.param.u64 %at, [p_mismatch];\n"
    "  st.global.v2.u64 [%at], {%offset, %line};\n"
    "  ret;\n"
    "}\n";

/* Differs for any two of 2^32 blocks in a row. */
static uint32_t pattern_of(const struct traced_block *block)
{
    return (uint32_t)block->serial * 0x9e3779b1U;
}

/* The last may reach into the padding that every block has up to its alignment. */
static size_t words_of(const struct traced_block *block)
{
    return align_up(block->bytes, WORD) / WORD;
}

static cu_result launch_check(struct verifier *verifier, const struct traced_block *block,
                              cu_stream stream)
{
    void *memory = block->memory;
    uint64_t end = words_of(block) * WORD;
    uint32_t pattern = pattern_of(block);
    uint64_t line = block->line;
    void *params[] = {&memory, &end, &pattern, &line, &verifier->mismatch};
    unsigned grid = (unsigned)min_size(words_of(block) / THREADS + 1, MAX_THREAD_BLOCKS);

    return verifier->driver->launch(verifier->kernel, grid, 1, 1, THREADS, 1, 1, 0, stream, params,
                                    NULL);
}

ebb_status ebb_verifier_open(struct verifier *verifier, const struct driver *driver, bool on_gpu)
{
    void *pinned;

    *verifier = (struct verifier){.driver = driver};
    if (!on_gpu)
        return EBB_OK;
    cu_result result = driver->host_alloc(&pinned, sizeof *verifier->mismatch,
                                          CU_HOST_PORTABLE | CU_HOST_DEVICE_MAP);
    EBB_TRY(ebb_driver_status(driver, result, "cuMemHostAlloc"));
    verifier->mismatch = pinned;
    verifier->mismatch->offset = NO_OFFSET;
    result = driver->module_load(&verifier->module, check_kernel);
    EBB_TRY(ebb_driver_status(driver, result, "cuModuleLoadData"));
    result = driver->module_function(&verifier->kernel, verifier->module, "check_block");
    EBB_TRY(ebb_driver_status(driver, result, "cuModuleGetFunction"));
    /* A kernel's first launch may take memory and wait for the GPU. */
    return ebb_verifier_check(verifier, &(struct traced_block){0}, NULL);
}

void ebb_verifier_close(struct verifier *verifier)
{
    if (verifier->module)
        verifier->driver->module_unload(verifier->module);
    if (verifier->mismatch)
        verifier->driver->host_free(verifier->mismatch);
}

ebb_status ebb_verifier_fill(struct verifier *verifier, const struct traced_block *block)
{
    cu_result result = verifier->driver->fill32((uintptr_t)block->memory, pattern_of(block),
                                                words_of(block), block->stream);

    return ebb_driver_status(verifier->driver, result, "cuMemsetD32Async");
}

ebb_status ebb_verifier_check(struct verifier *verifier, const struct traced_block *block,
                              cu_stream stream)
{
    cu_result result = verifier->kernel ? launch_check(verifier, block, stream)
                                        : ebb_emulator_expect(stream, (uintptr_t)block->memory,
                                                              pattern_of(block), words_of(block));

    verifier->bytes_checked += block->bytes;
    return ebb_driver_status(verifier->driver, result, "cuLaunchKernel");
}

ebb_status ebb_verifier_finish(struct verifier *verifier)
{
    const struct mismatch *mismatch = verifier->mismatch;

    EBB_TRY(ebb_driver_status(verifier->driver, verifier->driver->context_synchronize(),
                              "cuCtxSynchronize"));
    if (mismatch && mismatch->offset != NO_OFFSET)
        return ebb_fail(EBB_ERR_CORRUPT, "corruption: the block from line %llu, at offset %llu",
                        (unsigned long long)mismatch->line, (unsigned long long)mismatch->offset);
    return EBB_OK;
}

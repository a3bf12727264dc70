/*
 * Runs a test on the emulator or, with EBB_TEST_DRIVER=cuda, on the GPU. It needs no test
 * framework: a call that fails here prints where and aborts.
 */
#ifndef EBB_TESTS_RIG_H
#define EBB_TESTS_RIG_H

#include "base/clock.h"
#include "base/size.h"
#include "emulator/emulator.h"

struct rig {
    const struct driver *driver; /* its name is what ebb_pool_options.driver takes */
    cu_context context;          /* of device 0; current on the thread that started the rig */
    bool on_gpu;
};

extern struct rig rig;

bool rig_wants_gpu(void);

/* Clears the EBB_ variables and sets EBB_DRIVER. A GPU ignores `config`, which may be NULL. */
void rig_start(const struct emulator_config *config);

/* For tests that only the emulator can run. */
void rig_start_emulated(const struct emulator_config *config);

/* Waits for all work. Returns the first corruption or misuse that was seen, or NULL. */
const char *rig_problem(void);

/* Aborts if there is a problem. */
void rig_verify(void);

/* Aborts if the emulator holds other objects than `expected`. Does nothing on a GPU. */
void rig_verify_census(struct emulator_census expected);

__attribute__((format(printf, 3, 4), noreturn)) void rig_abort(const char *file, int line,
                                                               const char *format, ...);

#define RIG_ASSERT(condition, ...)                                                                 \
    ((condition) ? (void)0 : rig_abort(__FILE__, __LINE__, __VA_ARGS__))

/* For a driver call, and for a library call, that must succeed. */
#define RIG_CU(call) rig_check_result(call, #call, __FILE__, __LINE__)
#define RIG_OK(call) rig_check_status(call, #call, __FILE__, __LINE__)

void rig_check_result(cu_result result, const char *call, const char *file, int line);
void rig_check_status(ebb_status status, const char *call, const char *file, int line);

static inline cu_ptr rig_address(const void *ptr)
{
    return (uintptr_t)ptr;
}

static inline void *rig_pointer(cu_ptr address)
{
    return (void *)(uintptr_t)address;
}

cu_stream rig_stream(void); /* non-blocking */
void rig_sync(cu_stream stream);
bool rig_is_busy(cu_stream stream);

/* Puts `later` behind the work queued on `earlier` so far. */
void rig_order(cu_stream earlier, cu_stream later);

/* Lets time pass on whichever clock the driver has. */
void rig_pass(uint64_t duration_ns);

/* The card's free memory, as the driver counts it. */
size_t rig_free_bytes(void);

/* The same once it is steady: the process of the test before may still be leaving the card. */
size_t rig_steady_free_bytes(void);

/* Lets this thread do what would break a capture in global mode, and returns the mode to restore.
 */
int rig_relax(void);
void rig_restore(int mode);

/* Ends a capture. The graph is destroyed, and only the executable graph is left. */
cu_graph_exec rig_end_capture(cu_stream stream);

/* ---- Kernels, which can all be captured ---- */

void rig_load_kernels(void);

void rig_delay(cu_stream stream, uint64_t duration_ns);

/* These cover the whole words in `bytes`. A word that is not `value` becomes a rig_problem. */
void rig_fill(cu_stream stream, void *ptr, size_t bytes, uint32_t value);
void rig_expect(cu_stream stream, const void *ptr, size_t bytes, uint32_t value);
const char *rig_mismatch(void);

/* A kernel that spins until the host or another stream opens its gate; on a GPU, 20 s at most. */
struct gate {
    uint32_t *flag;
};

struct gate rig_block(cu_stream stream);
void rig_open(struct gate gate);
void rig_open_from(cu_stream stream, struct gate gate);

#endif

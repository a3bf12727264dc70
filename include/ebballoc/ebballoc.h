/*
 * ebballoc: pools, allocation and streams.
 *
 * Live bytes are those asked for and not yet freed. Their peak is the need.
 * Held bytes are the physical device memory that a pool has from the driver.
 *
 * Every function is thread-safe unless it says otherwise. Structs that begin with
 * `struct_size` only ever gain fields at the end, and zero always means the default.
 */
#ifndef EBBALLOC_EBBALLOC_H
#define EBBALLOC_EBBALLOC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_API __attribute__((visibility("default")))
#define EBB_NODISCARD __attribute__((warn_unused_result))

/* ---- Status ---- */

typedef enum ebb_status {
    EBB_OK = 0,
    EBB_ERR_INVALID = 1,           /* a bad argument or option */
    EBB_ERR_NO_MEMORY = 2,         /* the device, the pool's limit or an owner's limit is full */
    EBB_ERR_HOST_MEMORY = 3,       /* the host is out of memory or threads */
    EBB_ERR_DRIVER = 4,            /* a driver call failed */
    EBB_ERR_NO_DRIVER = 5,         /* libcuda.so.1 is missing, too old, or finds no GPU */
    EBB_ERR_BAD_DEVICE = 6,        /* no device has this ordinal */
    EBB_ERR_UNSUPPORTED = 7,       /* the device or driver lacks a feature, such as VMM */
    EBB_ERR_NULL_POINTER = 8,      /* a null device pointer */
    EBB_ERR_FOREIGN_POINTER = 9,   /* an address that is not the pool's */
    EBB_ERR_INTERIOR_POINTER = 10, /* an address inside a block, where its base is needed */
    EBB_ERR_NOT_ALLOCATED = 11,    /* the pool's address, but in no live block: freed twice? */
    EBB_ERR_OVERFLOW = 12,         /* a size above EBB_MAX_BYTES */
    EBB_ERR_STATE = 13,            /* not possible now: asleep, pinned, capturing or shut down */
    EBB_ERR_FORKED = 14,           /* the object belongs to the parent of this forked process */
    EBB_ERR_TIMEOUT = 15,
    EBB_ERR_INTERRUPTED = 16,    /* see ebb_set_wait_hooks */
    EBB_ERR_CORRUPT = 17,        /* the consistency check failed */
    EBB_ERR_NO_DESCRIPTORS = 18, /* the process is out of file descriptors */
    EBB_ERR_IO = 19,             /* a file or socket failed */
    EBB_ERR_PEER = 20,           /* another process failed, died or disagrees */
} ebb_status;

/** The cause of this thread's latest failure. Valid until its next failure; never NULL. */
EBB_API const char *ebb_last_error(void);

/** The enumerator's name, such as "EBB_ERR_NO_MEMORY". */
EBB_API const char *ebb_status_name(ebb_status status);

/** The library's version, such as "0.1.0". */
EBB_API const char *ebb_version(void);

/** Reads a size as the EBB_ variables do: bytes, or a number with a unit ("12GiB", "1.5 GB"). */
EBB_API EBB_NODISCARD ebb_status ebb_parse_size(const char *text, size_t *out);

/* ---- Pools ---- */

typedef struct ebb_pool ebb_pool;
typedef struct ebb_owner ebb_owner; /* see <ebballoc/scope.h> */
typedef struct ebb_scope ebb_scope; /* see <ebballoc/scope.h> */

/** A CUstream or cudaStream_t. NULL is the legacy default stream of the pool's device. */
typedef struct CUstream_st *ebb_stream;

#define EBB_MAX_BYTES ((size_t)1 << 46)
#define EBB_NEVER UINT64_MAX /* as a delay */
#define EBB_NO_LIMIT SIZE_MAX

enum ebb_pool_flags {
    /* Never make one stream wait for another, even at the limit; wait on the host instead. */
    EBB_POOL_NO_STREAM_WAITS = 1 << 0,
    /* Move a chunk only when no queued work uses its old address. */
    EBB_POOL_NO_ALIASES = 1 << 1,
    /* Start no thread. The caller runs ebb_pool_maintain. */
    EBB_POOL_NO_THREAD = 1 << 2,
    /* Create chunks that cannot be exported or used for RDMA, and map a little faster. */
    EBB_POOL_NO_SHARING = 1 << 3,
    /* Ignore the EBB_ variables. */
    EBB_POOL_NO_ENVIRONMENT = 1 << 4,
    /* Grow at once, even far past need, where a brief wait for another stream would do. */
    EBB_POOL_NO_PACING = 1 << 5,
    /* Neither ask the card's other pools for idle memory, nor answer them. */
    EBB_POOL_NO_NEIGHBOURS = 1 << 6,
};

/**
 * A foreign allocator that a private pool takes its memory from, in place of the driver.
 * The pool calls it on the caller's thread and with no lock held. `release` runs only from
 * ebb_pool_trim, ebb_pool_destroy or a request that does not fit, once the GPU is done.
 */
typedef struct ebb_source {
    size_t struct_size;
    void *context;
    /* Returns memory aligned to 256 bytes, or NULL when there is none. */
    void *(*acquire)(void *context, size_t bytes, ebb_stream stream);
    void (*release)(void *context, void *ptr, size_t bytes);
    size_t segment_bytes; /* acquire multiples of this; default 2 MiB */
    bool no_split;        /* one block for each acquisition */
    /*
     * An owner in another pool of the device, which must outlast this one. The source's memory
     * counts against its quota, and that pool gives back idle memory before a request here fails,
     * unless it has EBB_ALLOC_NO_CALLBACKS.
     */
    ebb_owner *charged_to;
} ebb_source;

/** A field left at zero comes from its EBB_ variable, or else has the default. */
typedef struct ebb_pool_options {
    size_t struct_size;
    const char *driver;        /* EBB_DRIVER: "cuda" (default) or "emulated" */
    size_t limit_bytes;        /* EBB_LIMIT: cap on held; default EBB_NO_LIMIT */
    size_t chunk_bytes;        /* EBB_CHUNK: a multiple of the granularity; default 8 MiB */
    uint64_t release_delay_ms; /* EBB_RELEASE_DELAY: how long memory may idle, or EBB_NEVER */
    uint64_t wait_timeout_ms;  /* EBB_WAIT_TIMEOUT: the longest wait for the GPU; default 30 s */
    uint64_t flags;            /* ebb_pool_flags */
    size_t spill_bytes;        /* EBB_SPILL: host memory for what does not fit; default none */
    const ebb_source *source;  /* private pools only; copied */
} ebb_pool_options;

/** The number of devices of the process's driver. */
EBB_API EBB_NODISCARD ebb_status ebb_device_count(int *out);

/** The device of the calling thread's current context, or 0 if it has none. */
EBB_API EBB_NODISCARD ebb_status ebb_current_device(int *out);

/**
 * Sets the options of the process-wide pools. Makes no driver call.
 * Returns EBB_ERR_STATE once one of them exists.
 */
EBB_API EBB_NODISCARD ebb_status ebb_configure(const ebb_pool_options *options);

/** The process-wide pool of `device`, made on first use. It lasts until ebb_shutdown. */
EBB_API EBB_NODISCARD ebb_status ebb_device_pool(int device, ebb_pool **out);

/** That pool if it has been made, else NULL. Makes no driver call. */
EBB_API ebb_pool *ebb_device_pool_if_any(int device);

/** Sets up a process-wide pool. It may call only that pool and its owners. */
typedef void (*ebb_pool_fn)(void *context, ebb_pool *pool);

/** Calls `fn` for each process-wide pool: those that exist, and later ones before their use. */
EBB_API EBB_NODISCARD ebb_status ebb_watch_device_pools(ebb_pool_fn fn, void *context);

/** A private pool, which shares nothing with any other. `options` may be NULL. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_create(int device, const ebb_pool_options *options,
                                                 ebb_pool **out);

/**
 * Waits for queued work and gives back all of a private pool's memory, live blocks included.
 * With live blocks it synchronises the context. No other thread may be using the pool.
 * On failure the pool still exists, and the call can be repeated.
 */
EBB_API ebb_status ebb_pool_destroy(ebb_pool *pool);

/**
 * Destroys the process-wide pools as ebb_pool_destroy does. Call it before a device reset.
 * It is not needed at exit. A later ebb_device_pool starts afresh.
 */
EBB_API ebb_status ebb_shutdown(void);

/** ebb_shutdown for one device. Does nothing if it has no pool.
 * Neither may run beside a call that names no pool, such as ebb_lookup with NULL. */
EBB_API ebb_status ebb_shutdown_device(int device);

EBB_API int ebb_pool_device(const ebb_pool *pool);

/** Changes the cap on held. Idle memory above it is given back; live blocks stay. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_set_limit(ebb_pool *pool, size_t bytes);

/** Lets `peer_device` read and write all of the pool's memory, present and future. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_enable_peer(ebb_pool *pool, int peer_device);

/**
 * Gives every idle chunk back to the driver, first waiting for queued work that uses it.
 * After the wait timeout it returns EBB_ERR_TIMEOUT, and the rest follows in the background.
 *
 * It leaves captures alone, with one exception. Memory may wait for a stream that is not
 * long-lived, and that the pool has not seen since a free in a capture or ebb_free_deferred. Only a
 * fence behind the whole context gets that back, which breaks captures on other such streams.
 */
EBB_API ebb_status ebb_pool_trim(ebb_pool *pool);

/** One round of the background thread's work. Never waits for the GPU. */
EBB_API ebb_status ebb_pool_maintain(ebb_pool *pool);

/* ---- Allocation ---- */

/**
 * Allocates `bytes`, aligned to 256, for work queued on `stream` from now on.
 * Another stream must wait for `stream` before it touches or frees the block.
 * While `stream` is capturing, the addresses stay backed for as long as the graph lives.
 *
 * Zero bytes give EBB_OK and NULL. On failure `*out` is NULL and no block has changed.
 */
EBB_API EBB_NODISCARD ebb_status ebb_alloc(ebb_pool *pool, size_t bytes, ebb_stream stream,
                                           void **out);

enum ebb_request_flags {
    /* Usable at once on any stream, like memory from cudaMalloc. `stream` is ignored. */
    EBB_ALLOC_READY = 1 << 0,
    /* One physical handle of its own, as NCCL's registration needs. Rounded up to 2 MiB. */
    EBB_ALLOC_CONTIGUOUS = 1 << 1,
    /* Fail without asking the pressure callbacks, for callers that hold a lock of their own. */
    EBB_ALLOC_NO_CALLBACKS = 1 << 2,
    /*
     * For a block that found no room outside `scope`: takes only what that has backed and free,
     * without growing, waiting or calling back. As the block sleeps with the scope, it gives
     * EBB_ERR_NO_MEMORY too if the scope's tag is not the one in force on this thread.
     */
    EBB_ALLOC_SPARE = 1 << 3,
    /* With that, in a scope with EBB_SCOPE_PER_STREAM: what its other streams have spare too. */
    EBB_ALLOC_ACROSS_STREAMS = 1 << 4,
    /* In a scope with EBB_SCOPE_PER_STREAM: the block lies apart, and does not sleep with it. */
    EBB_ALLOC_UNTAGGED = 1 << 5,
};

typedef struct ebb_request {
    size_t struct_size;
    size_t bytes;
    ebb_stream stream;
    size_t alignment; /* a power of two up to 1 GiB; at least 256 is always given */
    uint64_t flags;   /* ebb_request_flags */
    ebb_owner *owner; /* default: the owner named "default" */
    ebb_scope *scope;
    void *address; /* allocate exactly here, in `scope`, where a block has been before */
    /* The last of `bytes`, which only round the size up. An export may zero them. */
    size_t unused_bytes;
    void *user_data; /* kept with the block; see ebb_owner_read_record in <ebballoc/caching.h> */
} ebb_request;

/** ebb_alloc with every choice. */
EBB_API EBB_NODISCARD ebb_status ebb_alloc_with(ebb_pool *pool, const ebb_request *request,
                                                void **out);

/**
 * Frees a block behind the work queued on `stream` so far. Never waits for the GPU.
 * `stream` may be destroyed right afterwards. If it is capturing, a block from outside the
 * capture is kept for as long as the graph lives.
 *
 * NULL gives EBB_ERR_NULL_POINTER and does no harm. On failure the block is still live.
 */
EBB_API ebb_status ebb_free(ebb_pool *pool, void *ptr, ebb_stream stream);

/**
 * Frees a block behind the work queued on every stream, as cudaFree does: those of the pool's
 * context, the caller's, and the enabled peers'. It does not wait on drivers from CUDA 12.5, and
 * synchronises those contexts on older ones. Like cudaFree, it breaks any capture in them.
 */
EBB_API ebb_status ebb_free_any_stream(ebb_pool *pool, void *ptr);

/**
 * Says that `stream` uses the block around `ptr` too, so that the block's free is also
 * behind `stream`, which must exist until then. If that is the per-thread stream and another
 * thread frees the block, the free is like ebb_free_any_stream.
 */
EBB_API EBB_NODISCARD ebb_status ebb_use_on(ebb_pool *pool, const void *ptr, ebb_stream stream);

/** ebb_use_on for a stream of another device, whose default stream NULL then means. */
EBB_API EBB_NODISCARD ebb_status ebb_use_on_peer(ebb_pool *pool, const void *ptr, int device,
                                                 ebb_stream stream);

/**
 * Promises that `stream` will exist until ebb_stream_forget or the pool's end. Frees on it
 * then make no event call, as the pool can fence it later. The default stream needs no promise.
 */
EBB_API EBB_NODISCARD ebb_status ebb_stream_declare_long_lived(ebb_pool *pool, ebb_stream stream);

/** Takes that promise back. Call it before destroying the stream, and not while it captures. */
EBB_API ebb_status ebb_stream_forget(ebb_pool *pool, ebb_stream stream);

/* ---- Running short ---- */

/**
 * Asked to free memory when a request of `bytes` is about to fail. Runs once for each
 * request, on its thread and with no lock held, so it may call the pool.
 */
typedef void (*ebb_pressure_fn)(void *context, ebb_pool *pool, size_t bytes);

EBB_API EBB_NODISCARD ebb_status ebb_pool_add_pressure_callback(ebb_pool *pool, ebb_pressure_fn fn,
                                                                void *context);

/** Returns once no other thread is running the callback. */
EBB_API ebb_status ebb_pool_remove_pressure_callback(ebb_pool *pool, ebb_pressure_fn fn,
                                                     void *context);

/** Lets a language runtime take part in the library's waits. No lock is held in these calls. */
typedef struct ebb_wait_hooks {
    size_t struct_size;
    void *(*before_sleep)(void);      /* may drop an interpreter lock */
    bool (*after_sleep)(void *state); /* gets that result; true gives EBB_ERR_INTERRUPTED */
} ebb_wait_hooks;

/** `hooks` is not copied and must stay valid. NULL removes them. */
EBB_API void ebb_set_wait_hooks(const ebb_wait_hooks *hooks);

#ifdef __cplusplus
}
#endif

#endif

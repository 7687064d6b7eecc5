/* heap=keep: a bounded cache of large blocks in front of glibc's malloc, loaded with LD_PRELOAD.
 *
 * glibc maps each large block on its own and unmaps it when it is freed, so the next one faults
 * every page in again. Here a freed block waits in a cache for a request of about its size.
 *
 * The bound: the blocks in use and those in the cache never add up to more than one and a half
 * times the most that has been in use at once, plus SPARE_BYTES. The oldest ones make room.
 *
 * Every block is one of glibc's own, so code that calls glibc's free directly is still right. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

enum {
    LARGE_BYTES = 128 << 10, /* glibc's own first threshold for mapping a block */
    SPARE_BYTES = 128 << 20,
    SMALL_SPARE_BYTES = 64 << 20, /* free space that the small blocks' heap may keep */
    MOST_CACHED = 4096,
    MOST_MAPPED = 32768, /* half of the mappings that Linux allows a process by default */
    SLACK_DIVISOR = 4,   /* a block serves a request if it is at most a quarter larger */
    ALIGNMENT = 64,      /* the least that any large block gets, so that all can serve torch */
    PAGES_SAMPLED = 8,
};

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
void __libc_free(void *block);

typedef struct {
    void *block;
    size_t size;
} Cached;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Cached cache[MOST_CACHED]; /* the oldest first */
static size_t cached_count, cached_bytes, used_bytes, most_used_bytes;

static void acquire(void) { pthread_mutex_lock(&lock); }
static void release(void) { pthread_mutex_unlock(&lock); }

/* The next four functions must be called with the lock held. */

static void *take(size_t index) {
    Cached taken = cache[index];
    memmove(cache + index, cache + index + 1, (--cached_count - index) * sizeof *cache);
    cached_bytes -= taken.size;
    return taken.block;
}

static void shrink_cache_to(size_t bytes) {
    while (cached_bytes > bytes) __libc_free(take(0));
}

static void count_as_used(size_t size) {
    used_bytes += size;
    if (used_bytes > most_used_bytes) most_used_bytes = used_bytes;
    shrink_cache_to(most_used_bytes + most_used_bytes / 2 + SPARE_BYTES - used_bytes);
}

/* A block may have come from a function that is not replaced here, and never have been counted. */
static void count_as_unused(size_t size) { used_bytes -= size < used_bytes ? size : used_bytes; }

/* Take the smallest cached block that fits, and of equals the one that was freed last. */
static void *from_cache(size_t alignment, size_t size) {
    void *block = NULL;
    acquire();
    size_t best = cached_count, best_size = size + size / SLACK_DIVISOR;
    for (size_t index = 0; index < cached_count; index++) {
        bool fits = cache[index].size >= size && cache[index].size <= best_size;
        if (fits && ((uintptr_t)cache[index].block & (alignment - 1)) == 0) {
            best = index;
            best_size = cache[index].size;
        }
    }
    if (best < cached_count) {
        block = take(best);
        count_as_used(best_size);
    }
    release();
    return block;
}

/* Free every cached block. Returns whether there were any, so a failed allocation may retry. */
static bool empty_cache(void) {
    acquire();
    bool had_blocks = cached_count > 0;
    shrink_cache_to(0);
    release();
    return had_blocks;
}

/* Count a block that glibc has just made. Its pages are not touched yet, so room is made in time.
 */
static void *counted(void *block) {
    size_t size = malloc_usable_size(block);
    if (size >= LARGE_BYTES) {
        acquire();
        count_as_used(size);
        release();
    }
    return block;
}

static void *large_block(size_t alignment, size_t size) {
    if (alignment < ALIGNMENT) alignment = ALIGNMENT;
    void *block = from_cache(alignment, size);
    if (block) return block;
    block = __libc_memalign(alignment, size);
    if (!block && empty_cache()) block = __libc_memalign(alignment, size);
    return counted(block);
}

static bool is_power_of_two(size_t number) { return number && !(number & (number - 1)); }

/* Whether a block's sampled pages are all in memory. Clearing a block that was never touched would
 * make pages resident that glibc's calloc would not. */
static bool is_resident(char *block, size_t size) {
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    for (size_t sample = 1; sample <= PAGES_SAMPLED; sample++) {
        unsigned char state = 0;
        uintptr_t address = (uintptr_t)block + size / (PAGES_SAMPLED + 1) * sample;
        if (mincore((void *)(address & page_mask), 1, &state) || !(state & 1)) return false;
    }
    return true;
}

EXPORT void *malloc(size_t size) {
    return size < LARGE_BYTES ? __libc_malloc(size) : large_block(1, size);
}

EXPORT void *memalign(size_t alignment, size_t size) {
    bool is_large = size >= LARGE_BYTES && is_power_of_two(alignment);
    return is_large ? large_block(alignment, size) : __libc_memalign(alignment, size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }

EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
    if (!is_power_of_two(alignment) || alignment < sizeof(void *)) return EINVAL;
    void *block = memalign(alignment, size);
    if (!block) return ENOMEM;
    *result = block;
    return 0;
}

EXPORT void *calloc(size_t count, size_t each) {
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || size < LARGE_BYTES)
        return __libc_calloc(count, each);
    void *block = from_cache(1, size);
    if (block && is_resident(block, size)) return memset(block, 0, size);
    if (block) {
        acquire();
        count_as_unused(malloc_usable_size(block));
        release();
        __libc_free(block);
    }
    block = __libc_calloc(count, each);
    if (!block && empty_cache()) block = __libc_calloc(count, each);
    return counted(block);
}

EXPORT void *realloc(void *old, size_t size) {
    if (!old) return malloc(size);
    size_t old_size = malloc_usable_size(old);
    void *block = __libc_realloc(old, size);
    if (!block && size && empty_cache()) block = __libc_realloc(old, size);
    if (old_size >= LARGE_BYTES && (block || !size)) {
        acquire();
        count_as_unused(old_size);
        release();
    }
    return counted(block);
}

EXPORT void free(void *block) {
    size_t size = malloc_usable_size(block);
    if (size < LARGE_BYTES) {
        __libc_free(block);
        return;
    }
    acquire();
    count_as_unused(size);
    if (cached_count == MOST_CACHED) __libc_free(take(0));
    cache[cached_count++] = (Cached){block, size};
    cached_bytes += size;
    count_as_used(0); /* the bound holds even for a block that was never counted */
    release();
}

/* Return all free memory to the system, and reset the peak on which the bound is based. */
EXPORT int malloc_trim(size_t pad) {
    bool had_blocks = empty_cache();
    acquire();
    most_used_bytes = used_bytes;
    release();
    int (*glibc_trim)(size_t);
    *(void **)&glibc_trim = dlsym(RTLD_NEXT, "malloc_trim");
    return (glibc_trim && glibc_trim(pad)) || had_blocks;
}

__attribute__((constructor)) static void start(void) {
    /* Left alone, glibc raises its threshold up to 32 MB. Blocks below it share one heap with the
     * small ones, where a small block that lives on can keep a large hole from being reused. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    mallopt(M_MMAP_MAX, MOST_MAPPED);
    mallopt(M_TRIM_THRESHOLD, SMALL_SPARE_BYTES);
    pthread_atfork(acquire, release, release);
}

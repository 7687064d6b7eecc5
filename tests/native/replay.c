/* Runs the jobs that replaying.py sends, so that a variant can be tested under a sanitizer or an
 * emulator. Every buffer ends at a page that faults, which also catches masked loads and stores.
 *
 * A request is 64-bit numbers and bytes: the number of steps, the threads, the steps' size and the
 * steps; the number of buffers, and each one's size and content; the number of pointers, and each
 * one's place in the steps, buffer and offset. The answer is a number and the buffers. With no
 * steps, the request has a Winograd job, and the number is its packed size. The program starts by
 * writing its block sizes.
 */
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels.h"

enum { PAGE = 1 << 16, MOST_BUFFERS = 1024, CACHE = 1 << 15 /* floats */, MOST_THREADS = 256 };

typedef struct {
    char *data, *mapping;
    i64 size, mapped;
} Buffer;

static void fail(int line) {
    fprintf(stderr, "replay.c failed at line %d\n", line);
    abort();
}

static Buffer guarded(i64 size) {
    i64 pages = (size + PAGE - 1) / PAGE * PAGE;
    Buffer b = {.size = size, .mapped = pages + 2 * PAGE};
    b.mapping = mmap(NULL, b.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (b.mapping == MAP_FAILED) fail(__LINE__);
    if (pages && mprotect(b.mapping + PAGE, pages, PROT_READ | PROT_WRITE)) fail(__LINE__);
    b.data = b.mapping + PAGE + pages - size;
    memset(b.mapping + PAGE, 0xff, pages); /* NaN, to show up if it is used */
    ASAN_POISON_MEMORY_REGION(b.mapping + PAGE, pages - size);
    return b;
}

static void release(Buffer b) {
    ASAN_UNPOISON_MEMORY_REGION(b.mapping, b.mapped);
    for (char *before = b.mapping + PAGE; before < b.data; before++)
        if (*before != (char)0xff) fail(__LINE__);
    munmap(b.mapping, b.mapped);
}

typedef struct {
    void (*work)(i64, i64, void *);
    i64 index;
    void *context;
} Call;

static void *call(void *given) {
    Call *c = given;
    c->work(c->index, c->index + 1, c->context);
    return NULL;
}

static int32_t parallel_for(i64 begin, i64 end, i64 grain, void (*work)(i64, i64, void *),
                            void *context) {
    (void)grain;
    pthread_t threads[MOST_THREADS];
    Call calls[MOST_THREADS];
    for (i64 i = begin; i < end; i++) {
        calls[i] = (Call){work, i, context};
        if (pthread_create(&threads[i], NULL, call, &calls[i])) fail(__LINE__);
    }
    for (i64 i = begin; i < end; i++) pthread_join(threads[i], NULL);
    return 0;
}

static void receive(void *to, i64 size) {
    if (fread(to, 1, size, stdin) != (size_t)size) exit(0);
}

static i64 number(void) {
    i64 value;
    receive(&value, sizeof value);
    return value;
}

/* Each step gets exactly the scratch memory that it asks for. */
static void run(const Step *steps, i64 count, i64 threads) {
    for (i64 step = 0; step < count; step++) {
        Team team = {
            .parallel_for = parallel_for, .threads = threads, .cache = CACHE, .step = step};
        if (run_steps(steps, step + 1, &team)) continue;
        Buffer shared = guarded(team.shared_needed * sizeof(float));
        Buffer own = guarded(threads * team.own_needed * sizeof(float));
        team.shared = (float *)shared.data;
        team.shared_size = team.shared_needed;
        team.own = (float *)own.data;
        team.own_size = team.own_needed;
        if (!run_steps(steps, step + 1, &team)) fail(__LINE__);
        release(shared);
        release(own);
    }
}

int main(void) {
    fwrite(BLOCK_SIZES, sizeof BLOCK_SIZES, 1, stdout);
    fflush(stdout);
    for (;;) {
        i64 steps = number(), threads = number();
        Buffer job = guarded(number());
        receive(job.data, job.size);
        Buffer buffers[MOST_BUFFERS];
        i64 count = number();
        for (i64 i = 0; i < count; i++) {
            buffers[i] = guarded(number());
            receive(buffers[i].data, buffers[i].size);
        }
        for (i64 pointers = number(); pointers; pointers--) {
            i64 place = number();
            char *pointer = buffers[number()].data;
            pointer += number();
            memcpy(job.data + place, &pointer, sizeof pointer);
        }
        i64 result = steps ? 0 : packed_size((const Winograd *)job.data);
        run((const Step *)job.data, steps, threads);
        fwrite(&result, sizeof result, 1, stdout);
        for (i64 i = 0; i < count; i++) {
            fwrite(buffers[i].data, 1, buffers[i].size, stdout);
            release(buffers[i]);
        }
        release(job);
        fflush(stdout);
    }
}

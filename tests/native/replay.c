/* Runs the jobs that replaying.py sends, so that a variant can be tested under a sanitizer or an
 * emulator. Every buffer ends at a page that faults, which also catches masked loads and stores.
 *
 * A request is 64-bit numbers and bytes: the kernel, the threads, the job's size and the job; the
 * number of buffers, and each one's size and content; the number of pointers, and each one's place
 * in the job, buffer and offset. The answer is the kernel's result and the buffers.
 */
#include <pthread.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "kernels.h"

enum { PAGE = 1 << 16, MOST_BUFFERS = 16, MOST_THREADS = 256 };

typedef struct {
    char *data, *mapping;
    i64 size, mapped;
} Buffer;

static Buffer guarded(i64 size) {
    i64 pages = (size + PAGE - 1) / PAGE * PAGE;
    Buffer b = {.size = size, .mapped = pages + 2 * PAGE};
    b.mapping = mmap(NULL, b.mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (b.mapping == MAP_FAILED) abort();
    if (mprotect(b.mapping + PAGE, pages, PROT_READ | PROT_WRITE)) abort();
    b.data = b.mapping + PAGE + pages - size;
    memset(b.mapping + PAGE, 0xff, pages); /* NaN, to show up if it is used */
    ASAN_POISON_MEMORY_REGION(b.mapping + PAGE, pages - size);
    return b;
}

static void release(Buffer b) {
    ASAN_UNPOISON_MEMORY_REGION(b.mapping, b.mapped);
    for (char *before = b.mapping + PAGE; before < b.data; before++)
        if (*before != (char)0xff) abort();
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
        if (pthread_create(&threads[i], NULL, call, &calls[i])) abort();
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

/* In the order of replaying.py's KERNELS. */
static i64 run(i64 kernel, const void *job, const Team *team) {
    switch (kernel) {
    case 0: return winograd(job, team);
    case 1: return im2col(job, team);
    case 2: return filter_gradient(job, team);
    case 3: return products(job, team);
    case 4: return finishing(job, team);
    case 5: return unpooling(job, team);
    case 6: return interleaving(job, team);
    case 7: return one_row(job, team);
    case 8: return channel_sums(job, team);
    case 9: return channel_scaling(job, team);
    case 10: return checksum(job, team);
    default: return packed_size(job);
    }
}

int main(void) {
    for (;;) {
        i64 kernel = number();
        Team team = {parallel_for, number(), NULL, 0};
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
        i64 result = run(kernel, job.data, &team);
        if (result && kernel < 11) {
            Buffer scratch = guarded(result * sizeof(float));
            team.scratch = (float *)scratch.data;
            team.scratch_size = result;
            run(kernel, job.data, &team);
            release(scratch);
        }
        fwrite(&result, sizeof result, 1, stdout);
        for (i64 i = 0; i < count; i++) {
            fwrite(buffers[i].data, 1, buffers[i].size, stdout);
            release(buffers[i]);
        }
        release(job);
        fflush(stdout);
    }
}

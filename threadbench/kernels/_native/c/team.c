#include "team.h"

#include <stdatomic.h>

enum { MOST_QUEUES = 256 };

/* Consecutive pieces. Its owner takes them from the front, so that it knows what to prefetch, and
 * workers that have run out take them from the back. */
typedef struct {
    _Alignas(64) _Atomic i64 left;
    _Atomic i64 front, back;
} Queue;

typedef struct {
    Piece piece;
    const void *context;
    float *scratch;
    i64 each, queue_count;
    Queue queues[MOST_QUEUES];
} Work;

static bool claim(Queue *queue) {
    return atomic_load(&queue->left) > 0 && atomic_fetch_sub(&queue->left, 1) > 0;
}

static void work(i64 first, i64 end, void *shared) {
    (void)end; /* a thread that stands for several workers gets to their queues in the end */
    Work *w = shared;
    Worker worker = {w->each ? w->scratch + first * w->each : NULL, -1};
    for (i64 i = 0; i < w->queue_count; i++) {
        Queue *queue = &w->queues[(first + i) % w->queue_count];
        while (claim(queue))
            w->piece(w->context, i ? --queue->back : queue->front++, &worker);
    }
}

void run_pieces(const Team *team, i64 pieces, Piece piece, const void *context, i64 offset,
                i64 each) {
    i64 workers = workers_for(team, pieces);
    Work w;
    w.piece = piece;
    w.context = context;
    w.scratch = each ? team->scratch + offset : NULL;
    w.each = each;
    w.queue_count = smaller(workers, MOST_QUEUES);
    for (i64 i = 0; i < w.queue_count; i++) {
        Range own = even_part(pieces, w.queue_count, i);
        atomic_init(&w.queues[i].left, own.count);
        atomic_init(&w.queues[i].front, own.first);
        atomic_init(&w.queues[i].back, own.first + own.count);
    }
    if (workers > 1) team->parallel_for(0, workers, 1, work, &w);
    else work(0, 1, &w);
}

/* Dealing pieces of work to the team's threads. No result depends on which thread takes a piece. */
#pragma once

#include "vector.h"

typedef struct {
    float *scratch; /* this thread's own scratch memory */
    i64 holds;      /* identifies the data that an earlier piece left in it, or -1 */
} Worker;

typedef void (*Piece)(const void *context, i64 piece, Worker *worker);

/* Records the floats of scratch memory that a job needs, shared and for each thread, and returns
 * whether the team has them. */
INLINE bool reserve(Team *team, i64 shared, i64 own) {
    team->shared_needed = shared;
    team->own_needed = own;
    return shared <= team->shared_size && own <= team->own_size;
}

/* Multiply-adds that take about as long as handing work to another thread does. */
enum { LEAST_WORK = 1 << 16 };

/* How many pieces to cut evenly divisible work into. Several for each thread let a quick thread
 * relieve a slow one. */
INLINE i64 pieces_for(const Team *team, i64 work, i64 most) {
    i64 worthwhile = max(1, min(most, work / LEAST_WORK));
    if (worthwhile <= team->threads || team->threads == 1) return min(worthwhile, team->threads);
    i64 each = min(8, max(1, min(most, worthwhile / 4) / team->threads));
    return each * team->threads;
}

/* Runs the pieces and returns when all are done. It uses no more threads than there are pieces. */
void run_pieces(Team *team, i64 pieces, Piece piece, const void *context);

/* Opens one parallel region, in which `lead` runs on one thread and may call run_pieces. */
void with_region(Team *team, void (*lead)(Team *team, void *context), void *context);

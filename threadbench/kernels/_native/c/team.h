/* Dealing pieces of work to the team's threads. No result depends on which thread takes a piece. */
#pragma once

#include "vector.h"

typedef struct {
    float *scratch; /* its own part */
    i64 holds;      /* what an earlier piece left there: -1 at first */
} Worker;

typedef void (*Piece)(const void *context, i64 piece, Worker *worker);

/* Whether the team has so many floats of shared scratch memory, and so many for each thread. */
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

/* Returns when all the pieces are done. Only as many threads as there are pieces are told. */
void run_pieces(Team *team, i64 pieces, Piece piece, const void *context);

/* Opens one parallel region, in which `lead` runs on one thread and may call run_pieces. */
void with_region(Team *team, void (*lead)(Team *team, void *context), void *context);

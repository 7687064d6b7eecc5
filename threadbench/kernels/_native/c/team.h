/* Dealing pieces of work to the team's threads. No result depends on which thread takes a piece. */
#pragma once

#include "vector.h"

typedef struct {
    float *scratch; /* its own part */
    i64 holds;      /* what an earlier piece left there: -1 at first */
} Worker;

typedef void (*Piece)(const void *context, i64 piece, Worker *worker);

INLINE i64 workers_for(const Team *team, i64 pieces) { return smaller(team->threads, pieces); }

/* Each worker has `each` floats of scratch memory, the first of them from `offset`. */
void run_pieces(const Team *team, i64 pieces, Piece piece, const void *context, i64 offset,
                i64 each);

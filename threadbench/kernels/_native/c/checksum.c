/* A hash of a weight's bits at the speed of memory, which tells whether a packed copy is current.
 *
 * Every step is invertible, so a change to any one value always changes its lane's state. It is no
 * defence against someone who constructs a collision.
 */
#include "team.h"

enum { STREAMS = 4, AHEAD = 1024 /* floats */ };

INLINE Words mixed(Words state, Vector values) {
    state = (state ^ (Words)values) * 0x9e3779b1u;
    return state ^ (state >> 15);
}

static void hash_piece(const void *context, i64 piece, Worker *worker) {
    (void)worker;
    const Checksum *job = context;
    Range values = even_part(job->count, job->pieces, piece);
    const float *data = job->data + values.first;
    Words states[STREAMS] = {0};
    i64 at = 0;
    for (; at + STREAMS * LANES <= values.count; at += STREAMS * LANES)
        UNROLLED for (int i = 0; i < STREAMS; i++) {
            __builtin_prefetch((const void *)((uintptr_t)(data + at + i * LANES) + 4 * AHEAD));
            states[i] = mixed(states[i], load(data + at + i * LANES));
        }
    for (; at < values.count; at += LANES)
        states[0] = mixed(states[0], load_some(data + at, min(LANES, values.count - at)));
    uint64_t hash = 0;
    for (int i = 0; i < STREAMS; i++)
        for (int lane = 0; lane < LANES; lane++) {
            hash = (hash ^ states[i][lane]) * 0x9e3779b97f4a7c15u;
            hash ^= hash >> 32;
        }
    job->hashes[piece] = hash;
}

bool checksum(const Checksum *job, Team *team) {
    run_pieces(team, job->pieces, hash_piece, job);
    return true;
}
